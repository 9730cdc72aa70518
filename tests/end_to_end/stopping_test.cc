// Validation, times, timed saves and keyed epochs on several ranks.
#include <fmt/format.h>

#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

class StoppingOnRanks : public Mpirun {
 protected:
  static Outcome train_on(int count, const std::string& flags) {
    Outcome outcome = launch(ranks(count, "train.csv --threads 1 " + flags));
    EXPECT_EQ(outcome.status, 0) << flags << '\n' << outcome.err;
    return outcome;
  }
  /// Kills every rank once the job has printed `cue`.
  static void train_until(int count, const std::string& flags, const std::string& cue) {
    write_file("rank.sh",
               "echo $$ >>pids; exec '" LACUNA_COMMAND "' train train.csv --label clicked --threads 1 " + flags);
    write_file("job.sh", fmt::format(R"(: >pids; : >job.err
      env {} --mca btl self,vader -np {} sh rank.sh 2>job.err &
      until grep -q '{}' job.err || ! kill -0 $!; do sleep 0.01; done
      kill -KILL $(cat pids); wait)",
                                     LACUNA_MPIRUN, count, cue));
    run_program("sh", "job.sh");
    EXPECT_THAT(read_file("job.err"), HasSubstr(cue));
  }
  /// The manifest of a folder has the checksums of its shards.
  static std::string bytes_of(const std::string& model) {
    return read_file(std::filesystem::is_directory(model) ? model + "/manifest.safetensors" : model);
  }
  static void expect_close(const std::string& model, const std::string& other) {
    EXPECT_THAT(predictions(model, "test.csv"),
                testing::Pointwise(testing::DoubleNear(1e-4), predictions(other, "test.csv")));
  }
};

TEST_F(StoppingOnRanks, EveryStrategyKeepsTheBestEpochAndResumesToTheSameBytes) {
  const std::string flags = "--model fm --dim 512 --batch-size 250 --validation test.csv --plateau-factor 0.5 ";
  succeed("train train.csv --label clicked " + flags + "--out alone --report alone.json");
  const int64_t steps = report("alone.json")["steps"];
  for (const auto& [count, strategy] : {std::pair{2, ""},
                                        {2, "--shard-tables"},
                                        {3, "--stragglers 1"},
                                        {2, "--stragglers 1 --no-coordinator"},
                                        {4, "--stragglers 1 --shard-tables"}}) {
    SCOPED_TRACE(strategy);
    for (const char* path : {"whole", "part", "logs"}) std::filesystem::remove_all(path);
    train_on(count, flags + strategy + " --patience 3 --out whole --report report --log-dir logs");
    EXPECT_EQ(report()["steps"], steps);
    EXPECT_EQ(
        std::filesystem::is_directory("whole") && std::distance(std::filesystem::directory_iterator("whole"), {}) > 1,
        std::string_view(strategy).ends_with("--shard-tables"));
    EXPECT_FALSE(std::filesystem::is_empty("logs"));
    EXPECT_FALSE(std::filesystem::exists("whole.best-epoch"));
    expect_close("whole", "alone");

    // With much patience, the run is killed long before it ends, and some epochs after its best.
    const std::string endless = fmt::format("{}{} --patience 999 --epochs 999 --checkpoint-every 3", flags, strategy);
    train_until(count, endless + " --out part", fmt::format("epoch {}:", steps / 5 + 2));
    EXPECT_FALSE(models::ModelFile("part").is_finished());
    train_on(count, fmt::format("{}{} --patience 3 --resume part --out part", flags, strategy));
    EXPECT_TRUE(bytes_of("part") == bytes_of("whole"));
  }
  EXPECT_THAT(launch(ranks(2, "train.csv --validation test.csv")).err,
              HasSubstr("on several ranks, --validation needs --out"));
}

TEST_F(StoppingOnRanks, RanksHoldOutTheSameLatestRows) {
  std::istringstream lines(run_program(LACUNA_CLICK_LOG, "9001 1").out);
  std::string text, line;
  for (int row = 0; std::getline(lines, line); ++row)
    text += (row == 0 ? "when" : std::to_string(row * 7 % 9001)) + ',' + line + '\n';
  write_file("train.csv", text);
  const std::string flags = "--time when --ignore when --patience 1 ";
  succeed("train train.csv --label clicked " + flags + "--report alone.json");
  train_on(3, flags + "--report report");
  EXPECT_EQ(report()["held_out"]["examples"], 1800);
  EXPECT_NEAR(report()["held_out"]["log_loss"].get<double>(),
              report("alone.json")["held_out"]["log_loss"].get<double>(), 1e-5);
}

TEST_F(StoppingOnRanks, RanksSaveByTimeAndAsDeltas) {
  const std::string flags = "--model fm --dim 128 --batch-size 250 --checkpoint-seconds 0.001 ";
  train_on(2, flags + "--epochs 2 --deltas --out chain");
  EXPECT_TRUE(std::filesystem::exists("chain.delta-1"));
  train_on(3, flags + "--epochs 2 --deltas --stragglers 1 --out coded");
  succeed("train train.csv --label clicked " + flags + "--epochs 2 --out alone");
  expect_close("chain", "alone");
  expect_close("coded", "alone");
  train_until(2, flags + "--epochs 999 --shard-tables --out shards", "epoch 2:");
  EXPECT_FALSE(models::ModelFile("shards").is_finished());
}

TEST_F(StoppingOnRanks, KeyedTablesTrainAsInOneProcess) {
  const std::string flags = "--keyed --admit-after 2 --model fm --batch-size 250 --validation test.csv --epochs 6 ";
  succeed("train train.csv --label clicked " + flags + "--out alone --report alone.json");
  for (const auto& [count, strategy] :
       {std::pair{2, ""}, {2, "--shard-tables"}, {4, "--stragglers 1 --shard-tables"}}) {
    SCOPED_TRACE(strategy);
    std::filesystem::remove_all("model");
    train_on(count, flags + strategy + " --out model --report report");
    EXPECT_EQ(report()["keys"], report("alone.json")["keys"]);
    expect_close("model", "alone");
  }
  succeed("train test.csv --stream --resume model --out model");
}

}  // namespace
}  // namespace lacuna::test
