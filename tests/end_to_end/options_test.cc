// The table of options, as the flags show it, and `run_command` in a program of one's own.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/models/predictor.h>

#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

class Flags : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("log.csv", run_program(LACUNA_CLICK_LOG, "200 1").out);
  }

  /// Expects the program with defaults to train the model that `lacuna` trains with `stock_flags`.
  static void expect_same_model(const std::string& flags, const std::string& stock_flags) {
    const Outcome outcome = run_program(LACUNA_WITH_DEFAULTS, "train log.csv --out own " + flags);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, Not(HasSubstr("whatever the flags say")));
    succeed("train log.csv --out stock " + stock_flags);
    EXPECT_TRUE(read_file("own") == read_file("stock")) << flags;
  }

  static Outcome run_own_model(const std::string& arguments) {
    return run_program("env", "OWN_MODEL=1 '" LACUNA_WITH_DEFAULTS "' " + arguments);
  }
};

TEST_F(Flags, ReplaceAProgramsDefaults) {
  const std::string kept = "--label clicked --optimizer ftrl --learning-rate 0.5 ";
  expect_same_model("", kept + "--ignore user,site --cross --epochs 2 --seed 7");
  expect_same_model("--ignore ad --cross=false --seed 0 --epochs 1", kept + "--ignore ad --epochs 1");
}

TEST_F(Flags, ADefaultThatDoesNotApplyIsLeftOut) {
  for (const char* arguments : {"train log.csv", "train log.csv --stream", "graph"}) {
    const Outcome outcome = run_program(LACUNA_WITH_DEFAULTS, arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }
  EXPECT_THAT(run_program(LACUNA_WITH_DEFAULTS, "train log.csv --checkpoint-every 5").err, HasSubstr("needs --out"));
}

TEST_F(Flags, AResumedModelKeepsWhatItStoresWhateverTheDefaults) {
  succeed("train log.csv --label device --task multiclass --optimizer sgd --epochs 3 --out first");
  expect_same_model("--resume first", "--resume first");
  expect_same_model("--resume first --epochs 4", "--resume first --epochs 4");
  EXPECT_THAT(succeed("train log.csv --resume first --cross").err, HasSubstr("whatever the flags say"));
}

TEST_F(Flags, AProgramWithAModelHasItsOwnNameAndNoReadyMadeModels) {
  const std::string help = run_own_model("train --help").out;
  EXPECT_THAT(help, HasSubstr("with_defaults train clicks.csv"));
  EXPECT_THAT(help, HasSubstr("ftrl by default"));
  for (const char* word : {"lacuna", "--model", "--dim"}) EXPECT_THAT(help, Not(HasSubstr(word)));
  const Outcome refused = run_own_model("train log.csv --dim 4");
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, testing::StartsWith("with_defaults: "));
  EXPECT_THAT(run_own_model("eval absent log.csv").err, testing::StartsWith("with_defaults: absent"));
}

TEST_F(Flags, PredictPrintsAColumnForEachOutput) {
  const Outcome trained = run_own_model("train log.csv --cross=false --out model");
  ASSERT_EQ(trained.status, 0) << trained.err;
  write_file("new.csv", "ad\nad9\nad349\n");
  const auto predictor = models::Predictor::load("model");
  const std::vector<std::string>& devices = predictor.outputs().at(1).classes;
  std::string all =
      fmt::format("clicked,device,device_{},\"ad, embedded_1\",\"ad, embedded_2\"\n", fmt::join(devices, ",device_"));
  std::string some = fmt::format("device,device_{},clicked\n", fmt::join(devices, ",device_"));
  for (const char* ad : {"ad9", "ad349"}) {
    models::Outputs row = predictor.predict_outputs(std::vector<models::Row>{{{"ad", ad}}});
    const std::vector<double>& shares = row["device"];
    const std::string device =
        fmt::format("{},{:.9g}", devices[std::ranges::max_element(shares) - shares.begin()], fmt::join(shares, ","));
    all += fmt::format("{:.9g},{},{:.9g}\n", row["clicked"][0], device, fmt::join(row["ad, embedded"], ","));
    some += fmt::format("{},{:.9g}\n", device, row["clicked"][0]);
  }
  EXPECT_EQ(succeed("predict model new.csv").out, all);
  EXPECT_EQ(succeed("predict model new.csv --outputs device,clicked").out, some);
  expect_refusal("predict model new.csv --outputs bought", 2, R"("bought" is not one of "clicked", "device")");
}

TEST_F(Flags, BadValuesAndPathsAreRefusedByName) {
  write_file("other.csv", read_file("log.csv"));
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--plateau-factor 1", "--plateau-factor must be above 0 and below 1, not 1"},
      {"--patience 0", "--patience must be from 1"},
      {"--table-learning-rate inf", "--table-learning-rate must be from"},
      {"--threads 4294967297", "--threads must be from 0 to 1024, not 4294967297"},
      {"--epochs 2.5", "--epochs: \"2.5\" is not a whole number"},
      {"--multi-separator ab", "is not one character"},
      {"--start-tables other.csv", "--start-tables: \"other.csv\" is not COLUMN=FILE"},
      {"--start-tables ad=other.csv --report other.csv", "would overwrite --start-tables other.csv"},
      {"--validation other.csv --out other.csv", "would overwrite --validation"},
      {"--start-from other.csv --out other.csv", "would overwrite --start-from"},
      {"--log-dir log.csv", "--log-dir log.csv would overwrite DATA"}};
  for (const auto& [flags, cause] : cases) expect_refusal("train log.csv --label clicked " + flags, 2, cause);
}

}  // namespace
}  // namespace lacuna::test
