// Runs each example, and checks what it says it has learned.
#include <fmt/format.h>

#include <iterator>
#include <numeric>
#include <random>

#include "tests/end_to_end/mpirun.h"
#include "tests/models/library.h"

namespace lacuna::test {
namespace {

class Examples : public Mpirun {
 protected:
  /// It starts with a line end.
  static std::string output_of_example(const std::string& command, int ranks = 1) {
    const std::string program = " '" LACUNA_EXAMPLES "'/" + command;
    const Outcome outcome =
        ranks == 1 ? run_program("env", program) : launch(" -np " + std::to_string(ranks) + program);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return '\n' + outcome.out;
  }
};

/// The words after `label` at the start of a line.
std::vector<std::string> words_after(const std::string& output, const std::string& label) {
  const size_t at = output.find("\n" + label + " ");
  if (at == std::string::npos) return {};
  std::istringstream line(output.substr(at + label.size() + 2, output.find('\n', at + 1) - at - label.size() - 2));
  return {std::istream_iterator<std::string>(line), {}};
}

double figure(const std::string& output, const std::string& label, size_t column = 0) {
  const std::vector<std::string> words = words_after(output, label);
  return column < words.size() ? std::stod(words[column]) : kNan;
}

TEST_F(Examples, MatrixFactorizationNearsTheNoiseAndRecommendsWhatTheUserLikes) {
  const std::string output = output_of_example("matrix_factorization");
  EXPECT_LT(figure(output, "rmse"), 0.15) << output;
  EXPECT_GE(figure(output, "precision@10"), 0.7) << output;
}

TEST_F(Examples, DailyDeltasKeepAServingModelGoodAndSmall) {
  const std::string output = output_of_example("daily_deltas");
  // Knowing three quarters of the ads would give about 0.45, and knowing none about 0.62.
  EXPECT_LT(figure(output, "6", 0), 0.5) << output;
  EXPECT_GT(figure(output, "6", 1), 0.6) << output;
  EXPECT_EQ(figure(output, "6", 2), 200 + 10) << output;
}

TEST_F(Examples, TheScorerMatchesTheCommandForEveryModelAndEncoding) {
  std::string rows;
  std::string sparse;
  for (int i = 0; i < 203; ++i) {
    const std::string label = i % 3 == 0 || i % 7 == 1 ? "1" : "0";
    const auto number = [&](int modulus) { return std::to_string(i % modulus); };
    rows += label + ",u" + number(7) + ",a" + number(3) + "," + (i % 10 == 0 ? "" : number(50) + ".5") + ",t" +
            number(4) + "|t" + number(9) + "\n";
    sparse += label + " " + number(3) + ":1 1" + number(7) + ":0.5\n";
  }
  write_file("named.csv", "click,user,ad,price,tags\n" + rows);
  write_file("unnamed.csv", rows);
  write_file("sparse.svm", sparse);
  const std::string named = "named.csv --label click --cross --multi tags";
  for (const std::string& data : {named, named + " --hash-rows 64", std::string("unnamed.csv --no-header --label 1"),
                                  std::string("sparse.svm")}) {
    const std::string file = data.substr(0, data.find(' '));
    for (const char* const model : {"linear", "fm", "deepfm"}) {
      succeed("train " + data + " --epochs 2 --batch-size 16 --out model --model " + model);
      std::istringstream lines(output_of_example("scorer model " + file));
      const std::vector<double> scores{std::istream_iterator<double>(lines), {}};
      EXPECT_EQ(scores.size(), 203);
      EXPECT_THAT(scores, testing::Pointwise(testing::DoubleNear(2e-6), predictions("model", file))) << data << model;
    }
  }
}

TEST_F(Examples, TheTwoTowerRetrieverFindsTheNextItem) {
  const std::string output = output_of_example("two_tower");
  EXPECT_GT(figure(output, "recall@10"), 0.9) << output;
}

TEST_F(Examples, TheCustomOpFitsALineThroughOutliers) {
  const std::string output = output_of_example("custom_op");
  EXPECT_THAT(output, HasSubstr("gradient check passed"));
  EXPECT_NEAR(figure(output, "slope"), 3, 0.1) << output;
  EXPECT_NEAR(figure(output, "intercept"), 1, 0.1) << output;
}

TEST_F(Examples, TheReadmesProgramRunsAsTheReadmeSays) {
  std::mt19937 random(1);
  for (const char* const path : {"log.csv", "later.csv", "tuesday.csv"}) {
    std::string text = "time,clicked,user,movie,genres,age\n";
    for (int row = 0; row < 2'000; ++row) {
      const auto user = random() % 20, movie = random() % 10, age = 18 + random() % 50;
      text += fmt::format("{},{:d},{},{},g{}|drama,{}\n", row, user % 2 == movie % 2 && age < 55, user, movie,
                          movie % 3, age);
    }
    write_file(path, text);
  }
  output_of_example("readme train log.csv --label clicked --validation later.csv --out model");
  succeed("train tuesday.csv --resume model --out model");
  write_file("new.csv", "age,user,movie,genres\n30,4,2,g2|drama\n66,4,2,g2|drama\n30,4,3,g0|drama\n");
  EXPECT_THAT(predictions("model", "new.csv"),
              testing::ElementsAre(testing::Gt(0.9), testing::Lt(0.1), testing::Lt(0.1)));
}

TEST_F(Examples, ANewcomersFirstProgramsTrainOnTwoRanksAndServe) {
  write_file("train.csv", run_program(LACUNA_CLICK_LOG, "5000 1").out);
  output_of_example("mine train train.csv --label clicked --epochs 1 --out model.safetensors", 2);
  succeed("graph model.safetensors --stage forward --out forward.svg");
  succeed("pack model.safetensors --out packed.safetensors");
  write_file("one.csv", "user,ad,site\nuser499,ad9,site14\n");
  EXPECT_NEAR(std::stod(output_of_example("serve")), predictions("model.safetensors", "one.csv").at(0), 1e-5);
}

TEST_F(Examples, ALoopOfOnesOwnFitsItsRatingsAloneAndOnThreeRanks) {
  EXPECT_LT(figure(output_of_example("own_loop"), "loss"), 1e-3);
  EXPECT_LT(figure(output_of_example("own_loop", 3), "loss"), 1e-3);
  EXPECT_THAT(read_file("step.svg"), HasSubstr("sparse_allreduce"));
}

TEST_F(Examples, DlrmLearnsWhichUsersLikeWhichAds) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  for (const char* const path : {"log.csv", "later.csv"}) {
    std::string text = "clicked,user,ad,price\n";
    for (int row = 0; row < 10'000; ++row) {
      const auto user = random() % 40, ad = random() % 20;
      const double log_price = normal(random), log_odds = (user % 4 == ad % 4 ? 2 : -2) - 0.5 * log_price;
      const bool clicked = std::bernoulli_distribution(1 / (1 + std::exp(-log_odds)))(random);
      text += fmt::format("{:d},user{},ad{},{}\n", clicked, user, ad, std::exp(log_price));
    }
    write_file(path, text);
  }
  output_of_example("dlrm train log.csv --label clicked --test later.csv --report report");
  // No column by itself says more than an AUC of 0.6.
  EXPECT_GT(report()["test"]["auc"], 0.85);
}

TEST_F(Examples, AttentionFindsWhatMattersInAHistory) {
  std::mt19937 random(1);
  std::string text = "day,history,item,clicked\n";
  for (int row = 0; row < 8000; ++row) {
    const auto item = random() % 8, first = random() % 8, second = random() % 8;
    text += "monday,\"[" + std::to_string(first) + ", " + std::to_string(second) + "]\"," + std::to_string(item) +
            (item == first || item == second ? ".0,yes\n" : ".0,no\n");
  }
  write_file("log.csv", text);
  output_of_example("attention train log.csv --report report --out model");
  EXPECT_GT(report()["held_out"]["auc"], 0.99);
  // The day is not needed, and 3.0 was the item 3.
  write_file("new.csv", "item,history\n3,\"[5, 3]\"\n3,\"[5, 4]\"\n");
  EXPECT_THAT(predictions("model", "new.csv"), testing::ElementsAre(testing::Gt(0.8), testing::Lt(0.2)));
}

TEST_F(Examples, SasrecAndLightgcnFindTheNextBooksOfAWalk) {
  const std::string rows = walks(0, 480);
  write_file("log.csv", "time,item,user" + rows.substr(rows.find('\n')));
  output_of_example("sasrec train log.csv --epochs 10 --out model");
  write_file("visit.csv", "item\n3\n4\n");
  EXPECT_THAT(output_of_example("sasrec recommend model --history visit.csv --top 1"), HasSubstr("\n,5,"));

  std::string text = "user,item\n";
  std::mt19937 random(1);
  for (int user = 0; user < 100; ++user) {
    std::vector<int> items(11);
    std::iota(items.begin(), items.end(), user);
    std::ranges::shuffle(items, random);
    for (const int item : items) text += fmt::format("u{},{}\n", user, item % 100);
  }
  write_file("log.csv", text);
  // Chance would find 12 of the 110.
  EXPECT_GT(std::stoi(words_after(output_of_example("lightgcn log.csv"), "found").at(0)), 90);
}

TEST_F(Examples, Word2vecPutsWordsOfAKindTogether) {
  using testing::UnorderedElementsAre;
  const std::string output = output_of_example("word2vec");
  EXPECT_THAT(words_after(output, "horse:"), UnorderedElementsAre("cat", "dog", "goat", "fox", "rabbit"));
  EXPECT_THAT(words_after(output, "tram:"), UnorderedElementsAre("car", "bus", "truck", "van", "tractor"));
}

TEST_F(Examples, Word2vecReadsLettersOfAnyCaseBetweenAnyPunctuation) {
  std::string text;
  for (int i = 0; i < 50; ++i) text += "“ÉCOLE—one, two; three” four five six seven eight nine.\r\n";
  write_file("text", text);
  EXPECT_THAT(words_after(output_of_example("word2vec text école"), "école:"), testing::SizeIs(5));
  write_file("text", text + "\xff");
  EXPECT_THAT(run_program(LACUNA_EXAMPLES "/word2vec", "text").err, HasSubstr("not UTF-8"));
}

TEST_F(Examples, TheLanguageModelLearnsTheGrammarAlikeWithEachMethod) {
  const std::string output = output_of_example("language_model");
  // A sentence is one of 3 kinds, has 3 choices of six, and is 8.7 words long on average, so 2.1 is the best.
  EXPECT_THAT(figure(output, "add_n"), AllOf(testing::Gt(2.1), testing::Lt(3.3))) << output;
  EXPECT_NEAR(figure(output, "tree"), figure(output, "add_n"), 0.02);
  EXPECT_NEAR(figure(output, "experimental_tree"), figure(output, "add_n"), 0.02);
  EXPECT_LT(figure(output, "experimental_tree", 2), figure(output, "add_n", 2));
}

TEST_F(Examples, TheSparseAllreduceSumsTwoRanksRows) {
  const std::string output = output_of_example("sparse_allreduce", 2);
  EXPECT_THAT(output,
              AllOf(HasSubstr("row 3: 36 48\n"), HasSubstr("row 70: 10 20\n"), HasSubstr("row 999999999: 3 4\n")));
  EXPECT_EQ(occurrences(output, "row "), 3);
}

TEST_F(Examples, CodedTrainingGetsTheSameLossWithoutTheStraggler) {
  const std::string output = output_of_example("coded_training", 3);
  // The best constant guess has a loss of 0.6.
  EXPECT_LT(figure(output, "allreduce"), 0.45) << output;
  EXPECT_NEAR(figure(output, "coded"), figure(output, "allreduce"), 1e-3);
  EXPECT_EQ(figure(output, "allreduce", 2), 0);
  EXPECT_GE(figure(output, "coded", 2), 4);
  EXPECT_THAT(read_file("coded.json"), HasSubstr("\"rank 2\""));
}

TEST_F(Examples, ThePicturesShowTheMethodsAndTheTimes) {
  output_of_example("pictures");
  EXPECT_EQ(occurrences(read_file("add_n.svg"), ">4 terms<"), 1);
  EXPECT_EQ(occurrences(read_file("tree.svg"), ">2 terms<"), 3);
  EXPECT_THAT(read_file("profiled.svg"), HasSubstr("%</text>"));
}

}  // namespace
}  // namespace lacuna::test
