#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

using Json = nlohmann::json;

/// Has generated logs in train.csv and test.csv.
class Train : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    ASSERT_EQ(run_program(LACUNA_CLICK_LOG, "2000 1 >train.csv").status, 0);
    ASSERT_EQ(run_program(LACUNA_CLICK_LOG, "1000 2 >test.csv").status, 0);
  }

  static std::string on_log(const std::string& flags) { return "train train.csv --label clicked " + flags; }
  static Json report_of(const std::string& arguments) {
    succeed(arguments + " --report report.json");
    return Json::parse(read_file("report.json"));
  }
  static double test_auc(const std::string& arguments) {
    return report_of(arguments + " --test test.csv")["test"]["auc"];
  }
  static std::string model_of(const std::string& flags) {
    succeed(on_log(flags + " --out model"));
    return read_file("model");
  }
};

TEST_F(Train, ReportsTheScoresOfTheModelThatItSaves) {
  Json report = report_of(on_log("--test test.csv --out model --epochs 3 --batch-size 300"));
  EXPECT_EQ(report["status"], "ok");
  EXPECT_EQ(report["train"]["examples"], 2000);
  EXPECT_EQ(report["test"]["examples"], 1000);
  EXPECT_EQ(report["steps"], 3 * 7);
  EXPECT_EQ(report["ranks"],
            Json::parse(R"([{"examples": 6000, "bytes_sent": 0, "bytes_received": 0, "seconds_waiting": 0}])"));
  EXPECT_TRUE(report["seconds"].is_number());

  std::vector<double> positives;
  std::vector<double> negatives;
  std::ifstream rows("test.csv");
  std::string row;
  std::getline(rows, row);
  double loss = 0;
  for (const double p : predictions("model", "test.csv")) {
    std::getline(rows, row);
    (row[0] == '1' ? positives : negatives).push_back(p);
    loss -= std::log(row[0] == '1' ? p : 1 - p);
  }
  double wins = 0;
  for (const double positive : positives) {
    for (const double negative : negatives) wins += positive > negative ? 1 : positive == negative ? 0.5 : 0;
  }
  EXPECT_NEAR(report["test"]["auc"], wins / positives.size() / negatives.size(), 1e-5);
  EXPECT_NEAR(report["test"]["log_loss"], loss / 1000, 1e-5);
}

TEST_F(Train, EveryFileAfterTheTestFlagIsATestFile) {
  Json report = report_of("train train.csv test.csv --label clicked --epochs 1 --test test.csv train.csv train.csv");
  EXPECT_EQ(report["train"]["examples"], 3000);
  EXPECT_EQ(report["test"]["examples"], 5000);
}

TEST_F(Train, EveryOptimizerLearnsAtItsDefaultRate) {
  for (const std::string name :
       {"sgd", "momentum", "nesterov", "adagrad", "row_wise_adagrad", "adam", "lazy_adam", "ftrl"}) {
    EXPECT_GT(test_auc(on_log("--epochs 4 --optimizer " + name)), 0.65) << name;
  }
}

TEST_F(Train, OnlyTheLinearModelCannotLearnExclusiveOr) {
  std::string table = "y,a,b\n";
  for (int i = 0; i < 50; ++i) table += "0,p,p\n1,p,q\n1,q,p\n0,q,q\n";
  write_file("test.csv", table);
  EXPECT_LE(test_auc("train test.csv --label y --model linear"), 0.75);
  EXPECT_EQ(test_auc("train test.csv --label y"), 1);
  EXPECT_EQ(test_auc("train test.csv --label y --cross"), 1);
  EXPECT_EQ(test_auc("train test.csv --label y --model fm --dim 4 --epochs 5"), 1);
}

TEST_F(Train, EachModelLearnsAProductInAnyUnit) {
  for (const int unit : {1, 100'000}) {
    std::string table = "y,a,b\n";
    for (int i = 0; i < 2000; ++i)
      table += std::to_string(unit * (5 + (i % 3 - 1) * (i % 5 - 2))) + ',' + std::to_string(i % 3) + ',' +
               std::to_string(i % 5) + '\n';
    write_file("test.csv", table);
    const auto rmse = [&](const std::string& model) -> double {
      return report_of("train test.csv --label y --task regression --l2 0 --epochs 8 --out model --model " +
                       model)["train"]["rmse"];
    };
    // The product's deviation is the root of 2/3 times 2.
    EXPECT_NEAR(rmse("linear") / unit, std::sqrt(4.0 / 3), 0.03);
    EXPECT_LT(rmse("deepfm") / unit, 0.1);
    EXPECT_LT(rmse("fm") / unit, 0.1);
    EXPECT_NEAR(predictions("model", "test.csv")[0] / unit, 7, 0.2);
  }
}

TEST_F(Train, WeightsCountAsRepeatedRowsAndListsAsTheirCategories) {
  std::string table = "y,w,tags\n";
  for (int i = 0; i < 200; ++i) table += "1,3,a|b\n0,1,b|a\n0,1,c\n1,0,c\n";
  write_file("t.csv", table);
  succeed("train t.csv --label y --weight w --multi tags --model fm --epochs 20 --out model");
  write_file("new.csv", "tags\nb | a\nc\n");
  EXPECT_THAT(predictions("model", "new.csv"), ElementsAre(testing::DoubleNear(0.75, 0.03), testing::Lt(0.02)));
}

TEST_F(Train, AClassMayHaveATinyShareOfTheWeightButNotNone) {
  write_file("t.csv", "y,x,w\n1,a,3e38\n1,b,3e38\n0,a,1\n0,b,1\n");
  succeed("train t.csv --label y --weight w --out model");
  EXPECT_THAT(predictions("model", "t.csv"), testing::Each(testing::Gt(0.999)));
  write_file("t.csv", "y,x,w\n1,a,1\n1,b,1\n0,a,0\n0,b,0\n");
  expect_refusal("train t.csv --label y --weight w", 1, "every row of one class has a weight of 0");
}

TEST_F(Train, HashingAndAMinimumCountStillLearn) {
  EXPECT_GT(test_auc(on_log("--hash-rows 4096 --cross")), 0.65);
  EXPECT_GT(test_auc(on_log("--min-count 3 --cross")), 0.65);
  expect_refusal(on_log("--hash-rows 2000000000 --model fm --dim 1024"), 1, "limit of 1099511627776 weights");
  expect_refusal(on_log("--hash-rows 2000000000 --model fm --dim 512"), 1, "cannot allocate");
}

TEST_F(Train, DrawsABarOnlyOnATerminal) {
  const std::string command = "'" LACUNA_COMMAND "' " + on_log("--epochs 1");
  EXPECT_THAT(run_program("script", "-qec \"" + command + "\" /dev/null </dev/null").out,
              testing::ContainsRegex("epoch 1 \\[#* +\\] +[0-9]+% +[0-9]+ rows/s +loss 0.[0-9]+ +0:[0-9]+ left"));
  EXPECT_THAT(succeed(on_log("--epochs 1")).err, Not(HasSubstr("\r")));
}

TEST_F(Train, SameSeedGivesTheSameBytesOnAnyNumberOfThreads) {
  const std::string flags = "--model fm --cross --dim 16 --batch-size 1000 --epochs 2 ";
  const std::string model = model_of(flags + "--seed 5 --threads 1");
  EXPECT_TRUE(model_of(flags + "--seed 5 --threads 2") == model);
  EXPECT_TRUE(model_of(flags + "--seed 5 --threads 4") == model);
  EXPECT_FALSE(model_of(flags + "--seed 6 --threads 1") == model);
}

TEST_F(Train, FinalModelLearnsFromEveryRowAndNotFromTheTestFile) {
  const int epochs = report_of(on_log("--model linear --test test.csv --out stopped"))["epochs"];
  EXPECT_LT(epochs, 100);
  EXPECT_TRUE(model_of("--epochs " + std::to_string(epochs)) == read_file("stopped"));
  EXPECT_TRUE(model_of("--model linear") == read_file("stopped"));
}

TEST_F(Train, AggregationMethodsAgree) {
  const auto loss = [](const std::string& method) -> double {
    return report_of(on_log("--model fm --epochs 1 --aggregation-method " + method))["train"]["log_loss"];
  };
  const double expected = loss("default");
  for (const char* method : {"add_n", "tree", "experimental_tree"}) EXPECT_NEAR(loss(method), expected, 1e-5) << method;
}

TEST_F(Train, PrintsTheSchemaThatItsColumnFlagsGive) {
  write_file("t.csv", ",y,id,age,version,price\n0,1,a,30,1.1,\"0,5\"\n1,0,b,40,1.10,\n");
  const std::string guessed = succeed("train t.csv --label y --columns price,age").err;
  EXPECT_THAT(guessed, AllOf(HasSubstr("\"age\"    categorical  2 values"), HasSubstr("\"price\"  numeric"),
                             HasSubstr("1 column with no name"), Not(HasSubstr("version"))));
  const std::string told = succeed("train t.csv --label y --ignore id,price --numeric age --categorical version").err;
  EXPECT_THAT(told,
              AllOf(HasSubstr("\"age\"      numeric"), HasSubstr("\"version\"  categorical"), Not(HasSubstr("price"))));
}

TEST_F(Train, TheCommandTellsItsVersion) { EXPECT_EQ(succeed("--version").out, "lacuna " LACUNA_VERSION "\n"); }

TEST_F(Train, ReportOnStandardOutputFollowsTheResults) {
  EXPECT_THAT(succeed(on_log("--epochs 1 --report /dev/stdout")).out,
              AllOf(::testing::StartsWith("train: 2000 rows"), HasSubstr(R"("status": "ok")")));
}

TEST_F(Train, DivergenceNamesTheStepAndKeepsThePreviousModel) {
  const std::string previous = model_of("--epochs 1");
  const Outcome outcome = expect_refusal(
      on_log("--model fm --optimizer sgd --learning-rate 1e30 --out model --report r.json"), 1, "diverged");
  EXPECT_THAT(outcome.err, ::testing::ContainsRegex("step [1-9]"));
  EXPECT_TRUE(read_file("model") == previous);
  EXPECT_EQ(Json::parse(read_file("r.json"))["status"], "failed");
}

TEST_F(Train, FullDiskKeepsThePreviousModel) {
  succeed(on_log("--epochs 1 --out model"));
  const std::string previous = read_file("model");
  const FileSizeLimit limit(50'000);
  expect_refusal(on_log("--epochs 1 --model fm --dim 64 --out model"), 1, "model: cannot write");
  expect_refusal(on_log("--cross --out model"), 1, "set TMPDIR to a folder with room");
  EXPECT_TRUE(read_file("model") == previous);
  EXPECT_THAT(files_here(), ElementsAre("model", "test.csv", "train.csv"));
}

TEST_F(Train, BadFilesFailBeforeTrainingAndTheReportSaysWhy) {
  const std::string header = "clicked,user,ad,site,country,device\n";
  write_file("title.csv", "Clicks, in, May, by, user, and, ad\n" + header + "1,a,b,c,d,e\n");
  write_file("narrow.csv", "clicked,user\n1,a\n0,b\n");
  write_file("label.csv", header + "1,a,b,c,d,e\n\"\"\"\xFF\",a,b,c,d,e\n");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--test absent.csv", "absent.csv: cannot open"},
      {"--test title.csv", "a line near the top must name the columns"},
      {"--test narrow.csv", "narrow.csv:1: there is no column \"ad\""},
      {"--test label.csv", "label.csv:3: column \"clicked\""},
      {"--ignore usr", "train.csv:1: there is no column \"usr\""},
      {"--numeric ad", "train.csv:2: column \"ad\""},
      {"--out absent/model", "absent/model: cannot write"},
      {"--out .", ".: cannot write"},
      {"--graph absent/g.svg", "absent/g.svg: cannot write"}};
  for (const auto& [flags, cause] : cases) {
    EXPECT_THAT(expect_refusal(on_log(flags + " --report r.json"), 1, cause).err, Not(HasSubstr("epoch")));
    Json report = Json::parse(read_file("r.json"));
    EXPECT_EQ(report["status"], "failed");
    EXPECT_THAT(report["error"].get<std::string>(), HasSubstr(cause));
  }
  EXPECT_THAT(expect_refusal(on_log("--report absent/r.json"), 1, "absent/r.json: cannot write").err,
              Not(HasSubstr("epoch")));
}

TEST_F(Train, BadUsageExitsWithTwoAndTouchesNothing) {
  const std::string data = read_file("train.csv");
  std::filesystem::create_symlink("train.csv", "link");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--out link", "--out link would overwrite DATA"},
      {"--test test.csv --report ./test.csv", "would overwrite --test"},
      {"--out test.csv", "looks like a data file"},
      {"--out new --report ./new", "would overwrite --out"},
      {"--out ''", "--out is empty"},
      {"--graph g.pdf", ".svg, .png, .dot or .txt"},
      {"--curves c.png", "must end in .svg"},
      {"--trace-steps 5", "needs --trace"},
      {"--trace t --report t", "would overwrite"},
      {"--epochs 0", "--epochs"},
      {"--seed -1", "--seed"},
      {"--learning-rate nan", "--learning-rate"},
      {"--optimizer lion", "lazy_adam"},
      {"--dim 4", "--dim needs --model fm"},
      {"--columns clicked,ad", "both --label and --columns"},
      {"--numeric ad --categorical ad", "both --numeric and --categorical"},
      {"--verbose", "--verbose"}};
  for (const auto& [flags, cause] : cases) expect_refusal(on_log(flags), 2, cause);
  expect_refusal("train train.csv", 2, "--label");
  expect_refusal("", 2, "train, eval, predict, explain, recommend, pack, export, graph or plan");
  EXPECT_THAT(succeed("train --help").out, HasSubstr("--aggregation-method"));
  EXPECT_TRUE(read_file("train.csv") == data);
  EXPECT_THAT(files_here(), ElementsAre("link", "test.csv", "train.csv"));
}

}  // namespace
}  // namespace lacuna::test
