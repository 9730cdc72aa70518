// `lacuna train --shard-tables`, and the commands that take its folder.
#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

/// The files are large enough to be read in parts, and the factors large enough to be sharded.
class ShardTables : public Mpirun {
 protected:
  void SetUp() override {
    Mpirun::SetUp();
    write_file("train.csv", run_program(LACUNA_CLICK_LOG, "9001 1").out);
    write_file("later.csv", run_program(LACUNA_CLICK_LOG, "9001 3").out);
  }

  static void expect_same_model(const std::string& model, const std::string& other) {
    EXPECT_THAT(predictions(model, "test.csv"),
                testing::Pointwise(testing::DoubleNear(1e-4), predictions(other, "test.csv")));
  }
  static int shards_of(const std::string& model) {
    return static_cast<int>(std::distance(std::filesystem::directory_iterator(model), {})) - 1;
  }
  static Outcome train_on(int count, const std::string& flags) {
    Outcome outcome = launch(ranks(count, flags + " --threads 1 --shard-tables"));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }
};

TEST_F(ShardTables, TrainsTheModelOfOneProcessAndEveryCommandTakesIt) {
  const std::string flags = "train.csv --model fm --cross --dim 16 --epochs 1 --test later.csv ";
  succeed("train --label clicked " + flags + "--out alone --report alone.json");
  std::filesystem::create_directory("model");
  EXPECT_THAT(train_on(3, flags + "--out model/ --report report").err, HasSubstr("divide the rows of \"factors\""));
  EXPECT_EQ(shards_of("model"), 3);
  expect_same_model("model", "alone");
  for (const std::string part : {"train", "test"}) {
    EXPECT_EQ(report()[part]["examples"], 9001);
    for (const std::string score : {"auc", "log_loss", "average_precision", "calibration"})
      EXPECT_NEAR(report()[part][score].get<double>(), report("alone.json")[part][score].get<double>(), 1e-5);
  }

  succeed("eval model later.csv --report eval.json");
  EXPECT_NEAR(report("eval.json")["test"]["auc"].get<double>(), report()["test"]["auc"].get<double>(), 1e-6);
  for (const auto& file : std::filesystem::directory_iterator("model"))
    expect_refusal("pack model --out " + file.path().string(), 2, "would overwrite the model");
  succeed("pack model --out packed");
  EXPECT_EQ(predictions("packed", "test.csv"), predictions("model", "test.csv"));
  EXPECT_TRUE(succeed("export packed").out == succeed("export model").out);
  EXPECT_THAT(succeed("graph model --shard-tables --ranks 4").out, HasSubstr("all_to_all"));
}

TEST_F(ShardTables, ResumesOnOtherRanksAndWithNewRows) {
  const std::string flags = "train.csv --model fm --cross --dim 16 --epochs 1 ";
  succeed("train --label clicked " + flags + "--out alone");
  std::filesystem::copy("alone", "model");
  succeed("train train.csv --resume alone --epochs 2 --out alone");
  train_on(2, "train.csv --resume model --epochs 2 --out model");
  expect_same_model("model", "alone");
  succeed("train later.csv --resume alone --epochs 1 --out alone");
  train_on(3, "later.csv --resume model --epochs 1 --out model");
  EXPECT_EQ(shards_of("model"), 3);
  expect_same_model("model", "alone");
  succeed("train later.csv --resume alone --epochs 2 --out alone");
  succeed("train later.csv --resume model --epochs 2 --out model");
  expect_same_model("model", "alone");
}

TEST_F(ShardTables, IsRefusedWithAnotherStrategyOrABadFolder) {
  expect_refusal("train train.csv --label clicked --shard-tables --allreduce dense", 2,
                 "--shard-tables cannot go with");
  expect_failure(launch(ranks(2, "train.csv --shard-tables --out absent/model --report report")), "cannot write");
}

}  // namespace
}  // namespace lacuna::test
