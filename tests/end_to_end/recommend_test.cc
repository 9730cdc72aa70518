// `lacuna train --task ranking`, and the commands that take its model.
#include <fmt/format.h>

#include <numeric>

#include "tests/end_to_end/mpirun.h"
#include "tests/models/library.h"

namespace lacuna::test {
namespace {

class Recommend : public Mpirun {
 protected:
  static constexpr const char* kTrain = "train loans.csv --task ranking --user reader --item book ";

  void SetUp() override {
    Mpirun::SetUp();
    write_file("loans.csv", loans(320, 1));
    write_file("later.csv", loans(100, 2));
    write_file("books.csv", book_features(0, kBooks + 1));
  }

  static void train(const std::string& flags) { succeed(kTrain + flags + " --dim 8 --epochs 3 --out model"); }

  /// The lines of an output, each without its last cell.
  static std::vector<std::string> pairs(const std::string& arguments) {
    std::vector<std::string> found;
    std::istringstream lines(succeed(arguments).out);
    for (std::string line; std::getline(lines, line);) found.push_back(line.substr(0, line.rfind(',')));
    return found;
  }

  static void expect_one_model_on_ranks(const std::string& model, const std::string& sharded_table) {
    // So many books that their table is sharded.
    write_file("books.csv", book_features(0, 9000));
    const std::string flags =
        kTrain + model +
        " --item-features books.csv --multi tags --dim 32 --test later.csv --threads 1 --report report ";
    succeed(flags + "--out alone");
    nlohmann::json alone = report();
    for (const std::string strategy :
         {"--out replicated", "--stragglers 1 --out coded", "--shard-tables --out sharded"}) {
      const Outcome outcome = launch(fmt::format(" -np 3 '{}' {}{}", LACUNA_COMMAND, flags, strategy));
      ASSERT_EQ(outcome.status, 0) << outcome.err;
      EXPECT_EQ(outcome.err.find("divide the rows of \"" + sharded_table) != std::string::npos,
                strategy.ends_with("sharded"));
      EXPECT_EQ(report()["epochs"], alone["epochs"]);
      for (const std::string part : {"train", "held_out", "test"}) {
        if (alone[part].is_null()) continue;
        EXPECT_NEAR(report()[part]["ndcg_at_10"].get<double>(), alone[part]["ndcg_at_10"].get<double>(), 2e-3) << part;
      }
      EXPECT_THAT(predictions(strategy.substr(strategy.rfind(' ') + 1), "later.csv"),
                  testing::Pointwise(testing::DoubleNear(1e-3), predictions("alone", "later.csv")));
    }
  }
};

TEST_F(Recommend, GivesEachUserTheItemsThatTheyDoNotHave) {
  write_file("loans.csv", "reader,book\nann,1\nann,2\n\"b,c\",2\n\"b,c\",\"say \"\"3\"\"\"\n");
  train("");
  EXPECT_THAT(pairs("recommend model --exclude loans.csv"),
              ElementsAre("user,item", "ann,\"say \"\"3\"\"\"", "\"b,c\",1"));
  write_file("has.csv", "Book;Reader\n1.0;new\n2;new\n");
  EXPECT_THAT(pairs("recommend model --users new --exclude has.csv"),
              ElementsAre("user,item", "new,\"say \"\"3\"\"\""));
  EXPECT_THAT(succeed("recommend model --from has.csv").err, HasSubstr("the model lacks 1 user, such as \"new\""));
  EXPECT_THAT(pairs("recommend model --similar --items 1"),
              testing::UnorderedElementsAre("item,similar", "1,2", "1,\"say \"\"3\"\"\""));
  write_file("none.csv", "reader,book\n");
  EXPECT_THAT(pairs("recommend model --from none.csv --exclude none.csv"), ElementsAre("user,item"));
  EXPECT_THAT(pairs("recommend model --among has.csv --exclude loans.csv"), ElementsAre("user,item", "\"b,c\",1"));
  EXPECT_EQ(pairs("recommend model --similar --top 1").size(), 4);
}

TEST_F(Recommend, AHistoryIsSplitIntoCellsAsTheLogWas) {
  write_file("loans.csv", "reader~book\nann~1\nann~2\nbob~2\nbob~3\n");
  train("--delimiter '~'");
  for (const char* text : {"reader~book\nnew~1\nnew~2\n", "reader,book\nnew,1\nnew,2\n"}) {
    write_file("visits.csv", text);
    EXPECT_THAT(pairs("recommend model --history visits.csv"), ElementsAre("user,item", "new,3")) << text;
  }
  write_file("visits.csv", "Read this year\nBook\n1\n2\n");
  EXPECT_THAT(pairs("recommend model --history visits.csv"), ElementsAre("user,item", ",3"));
  write_file("visits.csv", "1\n2\n");
  expect_refusal("recommend model --history visits.csv", 1, "(a line near the top must name the columns)");

  write_file("loans.csv", "reader|book\nann|Hobbit, The\nbob|Emma\n");
  train("");
  write_file("visits.csv", "book\nHobbit, The\n");
  EXPECT_THAT(pairs("recommend model --history visits.csv"), ElementsAre("user,item", ",Emma"));
}

TEST_F(Recommend, EveryCommandTakesTheModel) {
  train("--item-features books.csv --multi tags --test later.csv --report report --curves curves.svg");
  succeed("pack model --out packed");
  EXPECT_EQ(pairs("recommend packed --top 3").size(), 1 + 3 * kReaders);
  EXPECT_EQ(succeed("recommend packed").out, succeed("recommend model --threads 3").out);
  succeed("eval packed later.csv --exclude loans.csv --report eval.json");
  EXPECT_EQ(report("eval.json")["test"], report()["test"]);
  EXPECT_THAT(succeed("eval packed later.csv").err, HasSubstr("give their log as --exclude"));
  EXPECT_THAT(succeed("graph packed").out, HasSubstr("candidates"));
  EXPECT_THAT(succeed("graph --task ranking --shard-tables").out, HasSubstr("all_to_all"));

  const auto vector_of = [](const std::string& column, const std::string& id) {
    const std::string text = succeed("export packed --format word2vec --column " + column).out;
    std::istringstream numbers(text.substr(text.find('\n' + id + ' ') + id.size() + 1));
    std::vector<double> vector(8);
    for (double& number : vector) numbers >> number;
    return vector;
  };
  write_file("pair.csv", "reader,book\nr5,9\n");
  const std::vector<double> reader = vector_of("reader", "r5"), book = vector_of("book", "9");
  EXPECT_NEAR(predictions("packed", "pair.csv").at(0),
              std::inner_product(reader.begin(), reader.end(), book.begin(), 0.0), 1e-5);
}

TEST_F(Recommend, ReadsFilesWithNoHeader) {
  write_file("ratings.dat", "1::10::5\n1::11::3\n2::10::4\n");
  write_file("films.dat", "10::a|b\n11::b\n12::a\n");
  succeed(
      "train ratings.dat --no-header --task ranking --user 1 --item 2 --item-features films.dat --multi 2 --out model");
  write_file("new.dat", "13::a\n");
  EXPECT_THAT(pairs("recommend model --users 1 --exclude ratings.dat --item-features new.dat"),
              testing::UnorderedElementsAre("user,item", "1,12", "1,13"));
}

TEST_F(Recommend, FlagsThatDoNotFitAreRefusedByName) {
  expect_refusal("train loans.csv --task ranking --user reader", 2, "with --user and --item");
  expect_refusal("train loans.csv --user reader --item book", 2, "need --task ranking");
  expect_refusal("train loans.csv --task ranking --user reader --item READER", 2, "must be two columns");
  expect_refusal("train loans.csv --task ranking --user reader --item film", 1, "\"film\"");
  for (const std::string flag : {"--label day", "--cross", "--hash-rows 9", "--model deepfm", "--min-count 2"})
    expect_refusal(kTrain + flag, 2, flag.substr(0, flag.find(' ')));
  expect_refusal(std::string(kTrain) + "--item-features books.csv --out books.csv", 2, "would overwrite");
  train("");
  expect_refusal("recommend model --similar --exclude loans.csv", 2, "--exclude");
  expect_refusal("recommend model --similar --items absent", 1, "\"absent\" is not in the model");
  expect_refusal("export model --table weights", 1, "has no weights");
  succeed("train loans.csv --label day --task regression --epochs 1 --out model");
  expect_refusal("recommend model", 2, "not trained with --task ranking");
}

TEST_F(Recommend, EveryStrategyTrainsTheModelOfOneProcess) { expect_one_model_on_ranks("--batch-size 101", "factors"); }

TEST_F(Recommend, EveryStrategyTrainsTheSasrecOfOneProcess) {
  write_file("loans.csv", walks(0, 100));
  write_file("readers.csv", reader_features(0, 100));
  expect_one_model_on_ranks("--model sasrec --time day --epochs 2 --batch-size 17 --user-features readers.csv",
                            "embed/book/table_32");
}

TEST_F(Recommend, EveryCommandTakesSasrecAndVisitors) {
  write_file("loans.csv", walks(0, 100));
  expect_refusal(std::string(kTrain) + "--model sasrec", 2, "--time");
  expect_refusal(std::string(kTrain) + "--time day --epochs 1", 2, "--time cannot go with --epochs");
  train("--model sasrec --time day --test later.csv --report report");
  succeed("pack model --out packed");
  succeed("eval packed later.csv --report eval.json");
  EXPECT_EQ(report("eval.json")["test"], report()["test"]);
  write_file("visits.csv", "reader,book,day\nnew,8,9\nnew,5,1\nnew,6,2\nnew,7,3\n");
  std::vector<std::string> known = pairs("recommend model --users r5");
  for (std::string& line : std::span(known).subspan(1)) line.replace(0, 2, "new");
  EXPECT_EQ(pairs("recommend packed --history visits.csv"), known);
  write_file("next.csv", "reader,book\nnew,9\n");
  EXPECT_THAT(succeed("eval model next.csv --history visits.csv").out, HasSubstr("1 row of 1 user"));
  EXPECT_NE(succeed("predict model next.csv --history visits.csv").out, succeed("predict model next.csv").out);
  succeed("pack model --precision int8 --out small");
  EXPECT_EQ(pairs("recommend small --history visits.csv --top 3").size(), 4);
  EXPECT_EQ(pairs("export model --column reader").size(), 101);
  for (const std::string what : {"packed", "--task ranking --model sasrec"})
    EXPECT_THAT(succeed("graph " + what).out, HasSubstr("attention"));
}

}  // namespace
}  // namespace lacuna::test
