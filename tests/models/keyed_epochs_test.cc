// Keyed tables in a run with epochs.
#include <lacuna/models/training.h>

#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

class KeyedEpochs : public InScratchFolder {
 protected:
  static models::TrainOptions keyed(models::ModelType type = models::ModelType::FM) {
    models::TrainOptions options = shop_training(type);
    options.keyed = true;
    return options;
  }
  static std::vector<double> answers(const std::string& model) {
    return models::Predictor::load(model).predict_batch(rows_of(shop_visits(30, 2)));
  }
};

// A linear model starts at zero, so it does not matter where its rows lie.
TEST_F(KeyedEpochs, LearnsWhatAVocabularyLearns) {
  models::TrainOptions options = keyed(models::ModelType::LINEAR);
  options.schema.columns = {"user", "color", "tags"};
  options.schema.weight = "weight";
  options.epochs.reset();
  options.test = options.data;
  const models::Report report = models::train(options);
  options.keyed = false;
  options.out = "plain";
  const models::Report plain = models::train(options);
  EXPECT_TRUE(io::load_schema("model").is_keyed());
  EXPECT_EQ(report.keys, 12 + 4 + 4);
  EXPECT_EQ(report.epochs, plain.epochs);
  EXPECT_NEAR(report.test->loss, plain.test->loss, 1e-6);
  EXPECT_THAT(answers("model"), testing::Pointwise(testing::DoubleNear(1e-6), answers("plain")));
}

TEST_F(KeyedEpochs, AdmitsAndLimitsKeys) {
  write_file("rows.csv", "y,a\n1,p\n0,q\n1,p\n0,r\n1,p\n0,q\n");
  models::TrainOptions options{
      .data = {"rows.csv"}, .schema = {.label = "y"}, .epochs = 1, .batch_size = 1, .keyed = true};
  EXPECT_EQ(models::train(options).keys, 3);
  options.admit_after = 2;
  EXPECT_EQ(models::train(options).keys, 2);
  options.admit_after.reset();
  options.max_rows = 1;
  EXPECT_EQ(models::train(options).keys, 1);
  options.max_rows.reset();
  options.forget_after = 1;
  EXPECT_EQ(models::train(options).keys, 1);
  options.schema.min_count = 2;
  EXPECT_ERROR(models::train(options), "{.min_count} cannot go with {.keyed}");
}

TEST_F(KeyedEpochs, ResumesExactlyWithItsBestEpoch) {
  models::TrainOptions options = keyed(models::ModelType::DEEPFM);
  write_file("later.csv", kShopHeader + lines_of(shop_visits(100, 5)));
  options.validation = {"later.csv"};
  options.schema.cross = true;
  options.epochs = 20;
  options.forget_after = 5;
  const models::Report report = models::train(options);
  ASSERT_LT(report.epochs, 10);
  EXPECT_NEAR(models::evaluate({.model = "model", .data = {"later.csv"}}).loss, report.validation->loss, 1e-6);
  options.out = "part";
  int64_t steps = report.steps + 15;
  const auto stop_reason = [&] { return steps-- > 0 ? std::nullopt : std::optional<std::string>("the test"); };
  EXPECT_ERROR(models::train(options, {.stop_reason = stop_reason}), "stopped by the test");
  models::train({.data = options.data, .out = "part", .resume = "part", .validation = options.validation});
  EXPECT_TRUE(read_file("part") == read_file("model"));
}

TEST_F(KeyedEpochs, ANetworkOfLargeAmountsIsValidatedAndGoesOnAsAStream) {
  for (const int file : {0, 1}) {
    std::string text = "y,a\n";
    for (int row = 0; row < 300 + file; ++row)
      text += std::to_string(5e9 + 1e9 * (row % 3)) + ",k" + std::to_string(row % 3) + '\n';
    write_file(std::to_string(file), text);
  }
  const models::Report report =
      models::train({.data = {"0"},
                     .schema = {.label = "y", .task = io::Task::REGRESSION},
                     .epochs = 20,
                     .out = "model",
                     .network = [](models::Network& net) { net.predict(dense("out", net.embed("a", 4), 1)); },
                     .validation = {"1"},
                     .plateau_factor = 0.5,
                     .keyed = true});
  EXPECT_LT(report.validation->loss, 1e8);
  const models::Report of_stream = models::train({.data = {"1"}, .resume = "model", .stream = true});
  EXPECT_EQ(of_stream.bad_rows, 0);
  EXPECT_LT(of_stream.progressive->loss, 1e8);
}

TEST_F(KeyedEpochs, AServerFollowsItsDeltasThroughEpochsAndAStream) {
  const models::Predictor serving = trained(keyed());
  models::TrainOptions next{.data = {"next.csv"}, .out = "model", .resume = "model", .deltas = true};
  const auto go_on = [&](unsigned seed) {
    write_file("next.csv", kShopHeader + lines_of(shop_visits(60, seed)));
    const std::vector<double> before = answers("model");
    models::Report report = models::train(next);
    serving.apply_delta(serving.next_delta());
    EXPECT_NE(answers("model"), before);
    EXPECT_EQ(serving.predict_batch(rows_of(shop_visits(30, 2))), answers("model"));
    return report;
  };
  EXPECT_EQ(go_on(3).steps, 30 + 3 * 3);
  next.stream = true;
  EXPECT_EQ(go_on(4).progressive->examples, 60);
  next.stream = false;
  EXPECT_EQ(models::train({.data = next.data, .resume = "model"}).steps, 39 + 3);
  EXPECT_EQ(go_on(5).progressive->examples, 60);
  next.epochs = 2;
  EXPECT_EQ(go_on(6).steps, 45 + 2 * 3);
}

}  // namespace
}  // namespace lacuna::test
