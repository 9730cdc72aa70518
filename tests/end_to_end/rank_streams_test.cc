// Streams on several ranks, under a real mpirun.
#include <fmt/format.h>

#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

/// Each row has an id of its own, whose weight shows how often the row was learnt.
class RankStreams : public Mpirun {
 protected:
  static constexpr const char* kCounting = " --stream --optimizer sgd --learning-rate 0.01 --batch-size 20 --out model";

  static void write_ids(const std::string& path, int first, int count) {
    std::string text = "clicked,id\n";
    for (int row = first; row < first + count; ++row) text += fmt::format("{},r{}\n", row % 2, row);
    write_file(path, text);
  }
  static void expect_each_row_once(size_t rows) {
    constexpr double kOnce = 0.01 * 0.5 / 20;
    std::istringstream lines(succeed("export model --column id").out);
    std::vector<double> times;
    std::string line;
    for (std::getline(lines, line); std::getline(lines, line);)
      times.push_back(std::abs(std::stod(line.substr(line.rfind('\t')))) / kOnce);
    EXPECT_EQ(times.size(), rows);
    EXPECT_THAT(times, testing::Each(testing::DoubleNear(1, 0.1)));
  }
};

TEST_F(RankStreams, LearnEachRowOnceAsTheFilesGrowAndTheRanksChange) {
  const std::vector<std::pair<int, std::string>> jobs{{1, ""},
                                                      {2, " --shard-tables --deltas --checkpoint-every 7"},
                                                      {4, ""},
                                                      {1, ""},
                                                      {4, " --shard-tables --stragglers 1 --deltas"}};
  for (int turn = 0; const auto& [count, flags] : jobs) {
    SCOPED_TRACE(turn);
    // One process reads the files as one input, of which only the end may grow.
    const int more = 103 * turn++;
    write_ids("a.csv", 0, turn <= 2 ? 1500 : 1500 + more);
    write_ids("b.csv", 10'000, 31);
    write_ids("c.csv", 20'000, 200 + more);
    const Outcome job = launch(ranks(count, "a.csv b.csv c.csv --continue" + flags + kCounting));
    ASSERT_EQ(job.status, 0) << job.err;
    expect_each_row_once(1731 + (turn <= 2 ? more : 2 * more));
  }
}

TEST_F(RankStreams, KnowFilesByTheirContentsAndDoWithoutAnEmptyPipe) {
  for (const int rank : {0, 1}) {
    std::filesystem::create_directories(fmt::format("{}/logs", rank));
    write_ids(fmt::format("{}/logs/a.csv", rank), 10'000 * rank, 900);
  }
  write_file("rank.sh", "cd $PMIX_RANK; exec '" LACUNA_COMMAND "' \"$@\"\n");
  std::filesystem::create_symlink("../model", "0/model");
  std::filesystem::create_symlink("../model", "1/model");
  const std::string job = std::string(" -np 2 sh rank.sh train logs --label clicked --continue") + kCounting;
  ASSERT_EQ(launch(job).status, 0);
  expect_each_row_once(1800);
  // One log is rotated, and the other dropped.
  std::filesystem::rename("0/logs/a.csv", "0/logs/b.csv");
  write_ids("0/logs/a.csv", 20'000, 700);
  write_ids("1/logs/a.csv", 30'000, 500);
  ASSERT_EQ(launch(job).status, 0);
  expect_each_row_once(3000);
  for (const char* const path : {"0/logs/a.csv", "0/logs/b.csv", "1/logs/a.csv"}) write_ids(path, 40'000, 50);
  EXPECT_THAT(launch(job).err, HasSubstr("another run's model, with other files"));
  write_ids("0/logs/a.csv", 20'000, 700);

  std::filesystem::remove("model");
  ASSERT_EQ(launch(ranks(2, std::string("-") + kCounting + " <0/logs/a.csv")).status, 0);
  expect_each_row_once(700);
}

TEST_F(RankStreams, RememberInputsThatAreAwayOrWhoseNameAnotherHasTaken) {
  const auto run = [&](const std::string& inputs) { return launch(ranks(2, inputs + " --continue" + kCounting)); };
  write_ids("a.csv", 0, 300);
  write_ids("b.csv", 10'000, 300);
  write_ids("empty.csv", 0, 0);
  ASSERT_EQ(run("a.csv b.csv empty.csv").status, 0);
  write_ids("c.csv", 20'000, 300);
  EXPECT_THAT(run("c.csv empty.csv").err, HasSubstr("with other files"));
  write_ids("moved.csv", 0, 400);
  ASSERT_EQ(run("moved.csv c.csv").status, 0);
  ASSERT_EQ(run("b.csv c.csv").status, 0);
  expect_each_row_once(1000);
  // Each of these pipes has the name of the one before.
  write_ids("d.csv", 30'000, 100);
  write_ids("e.csv", 40'000, 100);
  for (const char* const pipe : {"d.csv", "e.csv", "d.csv"})
    ASSERT_EQ(launch(ranks(2, std::string("- --continue") + kCounting + " <" + pipe)).status, 0);
  expect_each_row_once(1200);
}

TEST_F(RankStreams, ASilentPipeHoldsNobodyUpAndAWarningLosesNoRow) {
  write_ids("long.csv", 0, 12'000);
  write_ids("short.csv", 20'000, 50);
  // Rank 0 gets a few rows and then nothing, and rank 2 never gets any. Only rank 1 is warned.
  write_file("rank.sh", "echo $$ > pid.$PMIX_RANK; exec '" LACUNA_COMMAND "' \"$@\" <pipe.$PMIX_RANK\n");
  write_file("job.sh", std::string("mkfifo pipe.0 pipe.1 pipe.2; exec 3<>pipe.0 4<>pipe.1 5<>pipe.2\n") +
                           LACUNA_MPIRUN
                           " --mca btl self,vader -np 3 sh rank.sh train - --label clicked --shard-tables" +
                           kCounting + R"( --checkpoint-every 600 --report report &
    cat short.csv >&3; cat long.csv >&4
    for turn in $(seq 3000); do [ -e model ] || sleep 0.01; done
    kill -USR1 $(cat pid.1); wait $!)");
  const Outcome job = run_program("sh", "job.sh");
  EXPECT_EQ(job.status, 75) << job.err;
  expect_each_row_once(12'050);
}

TEST_F(RankStreams, FollowNewClassesAndAmountsAndScoreAsThePredictorDoes) {
  for (const int file : {0, 1}) {
    std::string text = "clicked,word,amount\n";
    for (int row = 0; row < 13'000; ++row) {
      // Each file brings the two late classes in another order, and its amounts leave the first rows' range.
      const int kind = row < 10'500 ? row % 2 : row < 11'000 ? 2 + file : row % 4;
      text += fmt::format("class{},word{},{}.5\n", kind, kind, row < 11'000 ? row % 9 : row);
    }
    write_file(fmt::format("{}.csv", file), text);
  }
  for (const auto& [count, flags] : {std::pair{2, ""}, {3, " --shard-tables"}, {4, " --shard-tables --stragglers 1"}}) {
    SCOPED_TRACE(flags);
    std::filesystem::remove_all("model");
    const Outcome job = launch(ranks(
        count,
        std::string("0.csv 1.csv --task multiclass --model fm --stream --test 1.csv --out model --report report") +
            flags));
    ASSERT_EQ(job.status, 0) << job.err;
    EXPECT_EQ(report()["progressive"]["examples"], 26'000);
    EXPECT_GT(report()["test"]["accuracy"], 0.99);
    succeed("eval model 1.csv --report served");
    EXPECT_NEAR(report()["test"]["log_loss"], report("served")["test"]["log_loss"], 1e-6);
  }
}

TEST_F(RankStreams, OneRanksBadRowsAreToldAndTooManyStopAll) {
  write_ids("good.csv", 0, 3000);
  write_ids("bad.csv", 10'000, 400);
  std::string text = read_file("bad.csv");
  for (int row = 0; row < 200; ++row) text += "what,x\n";
  write_file("bad.csv", text);
  const Outcome job = launch(ranks(2, std::string("good.csv bad.csv --shard-tables --report report") + kCounting));
  EXPECT_EQ(job.status, 1);
  EXPECT_THAT(job.err, HasSubstr("skipped a bad row: bad.csv:402"));
  EXPECT_THAT(report()["error"].get<std::string>(),
              testing::AllOf(HasSubstr("--max-bad-share"), HasSubstr("to go on")));
  const Outcome rest = launch(ranks(3, std::string("good.csv bad.csv --resume model --max-bad-share 1") + kCounting));
  ASSERT_EQ(rest.status, 0) << rest.err;
  expect_each_row_once(3400);
}

}  // namespace
}  // namespace lacuna::test
