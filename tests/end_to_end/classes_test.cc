// Tasks with many classes, and with probabilities as labels.
#include <nlohmann/json.hpp>

#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

using ManyClasses = InScratchFolder;

nlohmann::json test_scores() { return nlohmann::json::parse(read_file("report"))["test"]; }

/// The class follows from the price, but for one row in ten. If `by_pair`, it follows from the two other columns.
void write_rows(const std::string& path, int rows, bool by_pair = false) {
  const std::array<std::string, 3> classes{"\"a,b\"", "c", "d"};
  std::mt19937 random(rows);
  std::string text = "kind,price,left,right\n";
  for (int row = 0; row < rows; ++row) {
    const uint64_t price = random() % 90'000, left = random() % 3, right = random() % 3;
    const uint64_t kind = (by_pair ? left + right : price / 30'000) + (row % 10 == 0 ? 1 : 0);
    text += classes[kind % 3] + ',' + std::to_string(price) + ",l" + std::to_string(left) + ",r" +
            std::to_string(right) + '\n';
  }
  write_file(path, text);
}

TEST_F(ManyClasses, AreLearntPredictedAndScoredAlike) {
  write_rows("train.csv", 4000);
  write_rows("test.csv", 500);
  succeed("train train.csv --label kind --task multiclass --model linear --test test.csv --out model --report report");
  const nlohmann::json scores = test_scores();
  EXPECT_GT(scores["accuracy"], 0.84);

  succeed("pack model --out packed");
  std::istringstream printed(succeed("predict packed test.csv").out), rows(read_file("test.csv"));
  std::string line, row;
  std::getline(printed, line);
  std::getline(rows, row);
  EXPECT_EQ(line, "prediction,\"a,b\",c,d");
  double loss = 0, right = 0;
  while (std::getline(printed, line) && std::getline(rows, row)) {
    std::array<double, 3> shares{};
    char comma = 0;
    std::istringstream(line.substr(line[0] == '"' ? 6 : 2)) >> shares[0] >> comma >> shares[1] >> comma >> shares[2];
    EXPECT_NEAR(shares[0] + shares[1] + shares[2], 1, 1e-7);
    loss -= std::log(shares[row[0] == '"' ? 0 : row[0] - 'b']) / 500;
    right += line[0] == row[0] ? 1.0 / 500 : 0;
  }
  EXPECT_NEAR(scores["log_loss"], loss, 1e-6);
  EXPECT_NEAR(scores["accuracy"], right, 1e-9);
  EXPECT_THAT(succeed("export model").out,
              testing::StartsWith("feature\tvalue\tweight_a,b\tweight_c\tweight_d\n\tbias\t"));

  const models::Predictor predictor = models::Predictor::load("packed");
  const models::Row cheap{{"price", 100}, {"left", "l0"}, {"right", "r0"}};
  EXPECT_THAT(predictor.predict_batch({&cheap, 1}), ElementsAre(testing::Gt(0.7), testing::Lt(0.2), testing::Lt(0.1)));
  EXPECT_ERROR(predictor.predict(cheap), "a probability for each class");
  expect_refusal("eval model test.csv --group left", 2, "only a binary task has one");
}

TEST_F(ManyClasses, ThatFollowFromAPairAreLearntByFactors) {
  write_rows("train.csv", 3000, true);
  write_rows("test.csv", 500, true);
  for (const std::string model : {"fm", "deepfm"}) {
    succeed("train train.csv --label kind --task multiclass --epochs 15 --test test.csv --report report --model " +
            model);
    EXPECT_GT(test_scores()["accuracy"], 0.88) << model;
  }
}

TEST_F(ManyClasses, GiveTheSameModelUnderEveryStrategy) {
  // Enough rows that the ranks read the file in parts.
  write_rows("train.csv", 20'000);
  const std::string train =
      "train train.csv --label kind --task multiclass --epochs 1 --batch-size 2000 --test train.csv --report report";
  succeed(train);
  const double alone = test_scores()["log_loss"];
  for (const std::string strategy : {"", " --shard-tables", " --stragglers 1"}) {
    std::filesystem::remove("report");
    const Outcome outcome = run_program(
        "env", (LACUNA_MPIRUN " --mca btl self,vader -np 3 '" LACUNA_COMMAND "' " + train).append(strategy));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_NEAR(test_scores()["log_loss"], alone, 1e-5) << strategy;
  }
}

TEST_F(ManyClasses, RatesTrainAndScoreAsTheClicksThatTheyStandFor) {
  std::string rates = "click,ad,shown\n", clicks = "click,ad,shown\n";
  for (int ad = 1; ad <= 3; ++ad) {
    rates += std::to_string(ad / 4.0) + ",a" + std::to_string(ad) + ",4\n";
    for (int shown = 0; shown < 4; ++shown) clicks += (shown < ad ? "1,a" : "0,a") + std::to_string(ad) + ",1\n";
  }
  write_file("rates.csv", rates);
  write_file("clicks.csv", clicks);
  succeed("train rates.csv --label click --weight shown --epochs 300 --out model --test rates.csv --report report");
  EXPECT_THAT(predictions("model", "rates.csv"), testing::Pointwise(testing::DoubleNear(0.01), {0.25, 0.5, 0.75}));
  const nlohmann::json on_rates = test_scores();
  succeed("eval model clicks.csv --report report");
  for (const char* const score : {"auc", "log_loss"}) EXPECT_NEAR(test_scores()[score], on_rates[score], 1e-6);
}

}  // namespace
}  // namespace lacuna::test
