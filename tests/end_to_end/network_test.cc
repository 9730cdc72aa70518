// The example of a mixture of experts, through all that a model can go through.
#include <fmt/format.h>
#include <lacuna/lacuna.h>

#include <random>

#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

class Experts : public Mpirun {
 protected:
  /// A client subscribes if the job suits the month. The call then takes longer, and its length is not always known.
  static void write_calls(const std::string& path, int rows, int first_client = 0) {
    std::mt19937 random(rows);
    std::string text = "client;job;month;age;loans;duration;y\n";
    for (int row = 0; row < rows; ++row) {
      const auto client = first_client + random() % 30, job = random() % 4, month = random() % 4;
      const bool subscribes = (job % 2 == month % 2) != (random() % 10 == 0);
      text += fmt::format(
          "c{};j{};m{};{}.5;l{}|l{};{};{}\n", client, job, month, 20 + random() % 40, random() % 3, 3 + random() % 2,
          row % 9 == 0 ? "" : std::to_string((subscribes ? 400 : 100) + random() % 50), subscribes ? "yes" : "no");
    }
    write_file(path, text);
  }

  void SetUp() override {
    Mpirun::SetUp();
    write_calls("calls.csv", 600);
    write_calls("later.csv", 200, 10);
  }

  static Outcome run(const std::string& program, const std::string& arguments, int count = 1) {
    const std::string command = " '" + program + "' " + arguments;
    return count == 1 ? run_program("env", command) : launch(" -np " + std::to_string(count) + command);
  }

  static void train(const std::string& flags, int count = 1) {
    const Outcome outcome = run(kProgram, "train calls.csv --threads 1 " + flags, count);
    EXPECT_EQ(outcome.status, 0) << flags << '\n' << outcome.err;
  }

  static std::vector<double> outputs_of(const models::Predictor& predictor) {
    std::vector<double> all;
    predictor.predict_outputs({"later.csv"}, [&](const models::Outputs& outputs) {
      all = outputs.at("y");
      // In about the range of a probability.
      for (const double seconds : outputs.at("duration")) all.push_back(seconds / 500);
    });
    EXPECT_EQ(all.size(), 400);
    return all;
  }

  static void expect_near(const std::string& a, const std::string& b, double bound) {
    EXPECT_THAT(outputs_of(models::Predictor::load(a)),
                testing::Pointwise(testing::DoubleNear(bound), outputs_of(models::Predictor::load(b))));
  }

  static constexpr const char* kProgram = LACUNA_EXAMPLES "/experts";
};

TEST_F(Experts, StopsByValidationAndGoesOnExactlyAfterAKill) {
  const std::string flags = "--validation later.csv --plateau-factor 0.5 --report report ";
  train(flags + "--test later.csv --out whole");
  // One label in ten is flipped.
  EXPECT_GT(report()["test"]["auc"], 0.85);
  EXPECT_LT(report()["test"]["more_labels"]["duration"]["rmse"], 120);
  EXPECT_NEAR(report()["test"]["log_loss"], report()["validation"]["log_loss"], 1e-6);

  write_file("job",
             fmt::format("'{}' train calls.csv {} --checkpoint-every 1 --out killed 2>err &\n"
                         "until grep -qs 'epoch 2:' err || ! kill -0 $!; do sleep 0.002; done; kill -KILL $!; wait $!",
                         kProgram, flags));
  EXPECT_NE(run_program("bash", "job").status, 0);
  EXPECT_FALSE(models::ModelFile("killed").is_finished());
  succeed("train calls.csv --resume killed --out killed " + flags);
  EXPECT_TRUE(read_file("killed") == read_file("whole"));
}

TEST_F(Experts, AStreamsDeltasReachAServingPredictor) {
  train("--stream --batch-size 20 --deltas --out model");
  const models::Predictor serving = models::Predictor::load("model");
  const std::vector<double> before = outputs_of(serving);
  write_calls("more.csv", 2'000, 10);
  succeed("train more.csv --resume model --deltas --checkpoint-every 60 --out model");
  int deltas = 0;
  for (; std::filesystem::exists(serving.next_delta()); ++deltas) serving.apply_delta(serving.next_delta());
  EXPECT_GE(deltas, 2);
  EXPECT_NE(outputs_of(serving), before);
  EXPECT_EQ(outputs_of(serving), outputs_of(models::Predictor::load("model")));
  EXPECT_GT(serving.evaluate({"later.csv"}).auc, 0.85);
}

TEST_F(Experts, AColumnsOwnTableIsShardedAndGrows) {
  for (const auto& [path, first] : {std::pair{"calls.csv", 0}, {"more.csv", 20'000}}) {
    std::string text = "client;job;month;age;loans;duration;y\n";
    for (int row = first; row < first + 34'000; ++row)
      text +=
          fmt::format("c{};j{};m{};30.5;l1|l3;{};{}\n", row, row % 4, row % 3, row % 300, row % 2 == 0 ? "yes" : "no");
    write_file(path, text);
  }
  const std::string flags = "--epochs 1 --batch-size 2000 ";
  train(flags + "--out alone");
  EXPECT_THAT(run(kProgram, "train calls.csv " + flags + "--shard-tables --out sharded", 2).err,
              HasSubstr("they divide the rows of \"embed/client/table_8\""));
  expect_near("sharded", "alone", 1e-3);
  succeed("train more.csv --resume alone --out alone");
  EXPECT_EQ(run(LACUNA_COMMAND, "train more.csv --resume sharded --shard-tables --out sharded", 3).status, 0);
  expect_near("sharded", "alone", 2e-3);
}

/// A kind of table, and its flags.
// NOLINTNEXTLINE(misc-multiple-inheritance): GoogleTest gives a fixture its parameter in this way.
class ExpertsWith : public Experts, public testing::WithParamInterface<std::pair<std::string, std::string>> {
 protected:
  const std::string kind = GetParam().first, flags = GetParam().second + ' ';
};

TEST_P(ExpertsWith, EveryStrategyGivesOneProcesssModel) {
  const std::string common = flags + "--epochs 1 --batch-size 100 ";
  train(common + "--out alone");
  for (const auto& [name, strategy, count] : {std::tuple{"allreduce", "", 2},
                                              {"sharded", "--shard-tables", 2},
                                              {"coded", "--stragglers 1", 3},
                                              {"groups", "--stragglers 1 --no-coordinator", 2}}) {
    SCOPED_TRACE(name);
    const Outcome outcome =
        run(kProgram, fmt::format("train calls.csv --threads 1 {}{} --out {}", common, strategy, name), count);
    if (kind == "keyed" && name == std::string("coded")) {
      EXPECT_THAT(outcome.err, HasSubstr("keyed"));
      continue;
    }
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    expect_near(name, "alone", kind == "bfloat16" ? 0.01 : 1e-3);
  }
  // The stock command goes on with it, under another strategy and on new rows.
  EXPECT_EQ(run(LACUNA_COMMAND, "train later.csv --resume sharded --out two", 2).status, 0);
  succeed("train later.csv --resume alone --out one");
  expect_near("two", "one", kind == "bfloat16" ? 0.02 : 2e-3);
}

TEST_P(ExpertsWith, EveryInputAndOutputWorksOrIsRefusedByName) {
  ASSERT_EQ(run_program("gzip", "-k calls.csv").status, 0);
  const std::string common = flags + "--epochs 2 ";
  train(common + "--out model");
  // A pipe and a compressed file give the same model.
  EXPECT_EQ(run(kProgram, "train - " + common + "--out piped < calls.csv.gz").status, 0);
  EXPECT_TRUE(read_file("piped") == read_file("model"));
  const Outcome stream = run(kProgram, "train calls.csv --stream " + flags);
  EXPECT_EQ(stream.status, kind == "hashed" ? 2 : 0) << stream.err;
  EXPECT_THAT(stream.err, HasSubstr(kind == "hashed" ? "--hash-rows cannot go with --stream" : "network model"));

  EXPECT_THAT(succeed("predict model later.csv").out, testing::StartsWith("y,duration\n0."));
  EXPECT_THAT(succeed("eval model later.csv").out, HasSubstr("for \"duration\""));
  EXPECT_THAT(succeed("graph model --stage forward").out, HasSubstr("subscribes"));
  succeed("pack model --precision int8 --out packed");
  expect_near("packed", "model", 0.01);
  succeed("graph packed");

  const models::Predictor serving = models::Predictor::load("model");
  succeed("train calls.csv --resume model --epochs 3 --deltas --out model");
  serving.apply_delta(serving.next_delta());
  train(flags + "--epochs 3 --out longer");
  EXPECT_EQ(outputs_of(serving), outputs_of(models::Predictor::load("longer")));

  const Outcome onnx = run_lacuna("export longer --format onnx --out model.onnx");
  EXPECT_THAT(onnx.out + onnx.err,
              HasSubstr(kind == "hashed" || kind == "keyed" ? "cannot be exported to ONNX" : "duration"));
  const Outcome table = run_lacuna("export longer --column job");
  EXPECT_THAT(table.out + table.err, HasSubstr(kind == "hashed"  ? "the model is hashed"
                                               : kind == "keyed" ? "job\t#"
                                                                 : "job\tj3\t"));
}

INSTANTIATE_TEST_SUITE_P(Tables, ExpertsWith,
                         testing::Values(std::pair{"vocabulary", ""},
                                         std::pair{"bfloat16", "--table-precision bfloat16"},
                                         std::pair{"hashed", "--hash-rows 50000"}, std::pair{"keyed", "--keyed"}),
                         [](const auto& one) { return one.param.first; });

}  // namespace
}  // namespace lacuna::test
