// deepfm on the fields of libffm, through the command.
#include <random>

#include <fmt/format.h>

#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

using Fields = Mpirun;

/// The team in field 0 wins if its number is the higher. So a model that ignores the fields can only guess.
std::string matches(int count, uint32_t seed) {
  std::mt19937 random(seed);
  std::ostringstream text;
  for (int i = 0; i < count; ++i) {
    const auto home = random() % 20, away = (home + 1 + random() % 19) % 20;
    text << (home > away) << " 1:" << away << ":1 0:" << home << ":1";
    if (i % 50 == 0) text << " 4:" << 100 + random() % 3 << ":0.5";
    text << '\n';
  }
  return text.str();
}

TEST_F(Fields, DeepfmTellsFieldsApartUnderEveryStrategyAndEveryCommandTakesIt) {
  write_file("train.ffm", matches(12'000, 1));
  write_file("test.ffm", matches(300, 2));
  const std::string train = "train train.ffm --model deepfm --epochs 1 --test test.ffm ";
  succeed(train + "--out alone --report report");
  EXPECT_GT(report()["test"]["auc"], 0.95);
  const auto expect_as_alone = [expected = predictions("alone", "test.ffm")](const std::string& model) {
    EXPECT_THAT(predictions(model, "test.ffm"), testing::Pointwise(testing::DoubleNear(2e-3), expected)) << model;
  };
  for (const std::string strategy : {"", "--shard-tables", "--stragglers 1"}) {
    const std::string model = "model" + std::to_string(strategy.size());
    const Outcome outcome =
        launch(fmt::format(" -np 3 '{}' {}{} --threads 1 --out {}", LACUNA_COMMAND, train, strategy, model));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    expect_as_alone(model);
  }
  succeed("pack alone --out packed");
  expect_as_alone("packed");
  EXPECT_THAT(succeed("export alone").out, HasSubstr("features\t101\t"));

  write_file("later.ffm", matches(300, 3) + "1 0:20:1 1:3:1 9:200:1\n");
  EXPECT_THAT(succeed("train later.ffm --resume alone --epochs 1 --test test.ffm --report report").err,
              HasSubstr("without a field"));
  EXPECT_GT(report()["test"]["auc"], 0.95);
}

}  // namespace
}  // namespace lacuna::test
