// Coded training under a real mpirun, with workers that are stopped and killed.
#include <future>
#include <thread>

#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

class Stragglers : public Mpirun {
 protected:
  void TearDown() override {
    for (const pid_t stopped : stopped_) ::kill(stopped, SIGCONT);
    if (job_.valid()) job_.wait();
    Mpirun::TearDown();
  }

  /// Trains in one process, for comparison, and then starts the job. Returns once it has trained for an epoch.
  void start(const std::string& mpirun_flags, int rank_count, const std::string& code, const std::string& flags) {
    const std::string train = "train --label clicked train.csv --model fm --batch-size 4 " + flags;
    succeed(train + " --out alone --report alone.json");
    expected_ = predictions("alone", "test.csv");
    // Each rank leaves its process id behind.
    write_file("rank.sh", "echo $$ > pid.$PMIX_RANK; exec '" LACUNA_COMMAND "' \"$@\"\n");
    const std::string command = LACUNA_MPIRUN " " + mpirun_flags + " -np " + std::to_string(rank_count) +
                                " sh rank.sh " + train + " " + code + " --out model --report report >job.out 2>job.err";
    // NOLINTNEXTLINE(bugprone-command-processor): the test writes the whole command.
    job_ = std::async(std::launch::async, [command] { return std::system(command.c_str()); });
    wait_for([] { return read_file("job.err").find("epoch 1:") != std::string::npos; });
  }

  void wait_for(const std::function<bool()>& condition) {
    while (!condition())
      ASSERT_EQ(job_.wait_for(std::chrono::milliseconds(1)), std::future_status::timeout) << read_file("job.err");
  }

  void signal(int rank, int number) {
    const pid_t pid = std::stoi(read_file("pid." + std::to_string(rank)));
    ASSERT_EQ(::kill(pid, number), 0);
    std::erase(stopped_, pid);
    if (number == SIGSTOP) stopped_.push_back(pid);
  }

  int finish() {
    const int status = job_.get();
    stopped_.clear();
    return status;
  }

  void expect_the_model_of_one_process() {
    EXPECT_EQ(report()["status"], "ok") << read_file("job.err");
    EXPECT_EQ(report()["steps"], report("alone.json")["steps"]);
    EXPECT_THAT(predictions("model", "test.csv"), testing::Pointwise(testing::DoubleNear(1e-3), expected_));
  }

 private:
  std::future<int> job_;
  std::vector<pid_t> stopped_;
  std::vector<double> expected_;
};

TEST_F(Stragglers, TrainingStopsEarlyAndSavesWhileAWorkerIsFrozen) {
  start("--mca btl self,vader", 5, "--stragglers 1 --reduction 2", "");
  signal(2, SIGSTOP);
  wait_for([] { return std::filesystem::exists("report"); });
  expect_the_model_of_one_process();
  EXPECT_THAT(report()["coding"]["late_ranks"].get<std::vector<int>>(), testing::Contains(2));

  EXPECT_THAT(succeed("plan --report report").out, HasSubstr("for 4 workers"));
  signal(2, SIGCONT);
  EXPECT_EQ(finish(), 0) << read_file("job.err");
  EXPECT_THAT(read_file("job.err"), HasSubstr("note: rank 2 was late in"));
}

TEST_F(Stragglers, AWorkerThatWasFrozenCatchesUpAndStandsInForAnother) {
  start("--mca btl self,tcp", 3, "--stragglers 1", "--optimizer lazy_adam --epochs 12");
  signal(1, SIGSTOP);
  wait_for([] { return read_file("job.err").find("epoch 5:") != std::string::npos; });
  signal(2, SIGSTOP);
  signal(1, SIGCONT);
  wait_for([] { return std::filesystem::exists("report"); });
  signal(2, SIGCONT);
  EXPECT_EQ(finish(), 0) << read_file("job.err");
  expect_the_model_of_one_process();
}

TEST_F(Stragglers, AKilledWorkerIsOneMoreStraggler) {
  start(LACUNA_RECOVERY_FLAG " --mca btl self,vader", 6, "--stragglers 1 --reduction 2", "--optimizer sgd --epochs 6");
  signal(3, SIGKILL);
  EXPECT_EQ(finish(), 0) << read_file("job.err");
  expect_the_model_of_one_process();
  EXPECT_GT(report()["ranks"][3]["late_steps"], 0);
}

TEST_F(Stragglers, TooManyMissingWorkersFailTheRunByNameAndItsStateIsSaved) {
  start(LACUNA_RECOVERY_FLAG " --mca btl self,tcp", 4, "--stragglers 1 --timeout 3", "--epochs 12");
  signal(1, SIGKILL);
  signal(3, SIGKILL);
  finish();
  EXPECT_EQ(report()["status"], "failed");
  EXPECT_THAT(report()["error"].get<std::string>(), HasSubstr("ranks 1, 3 stayed silent past the timeout"));
  EXPECT_GT(report()["steps"], 0);
  succeed("train train.csv --resume model --out model --report report");
  expect_the_model_of_one_process();
}

TEST_F(Stragglers, AWorkerDoesNotBlameARank0ThatIsHeldUpForLessThanTheTimeout) {
  start(LACUNA_RECOVERY_FLAG " --mca btl self,tcp", 4, "--stragglers 1 --timeout 6", "--epochs 12");
  signal(1, SIGKILL);
  signal(3, SIGKILL);
  // As on a busy machine, rank 0 gets no time just when the last worker's wait for the step runs out.
  std::this_thread::sleep_for(std::chrono::milliseconds(5700));
  signal(0, SIGSTOP);
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  signal(0, SIGCONT);
  finish();
  EXPECT_THAT(report()["error"].get<std::string>(), HasSubstr("rank 0: ranks 1, 3 stayed silent"));
  EXPECT_TRUE(std::filesystem::exists("model"));
}

TEST_F(Stragglers, GroupsWithShardedTablesOutliveRank0AndGiveTheBytesOfPlainRanks) {
  const std::string flags = "--hash-rows 40000 --epochs 3 --test test.csv --checkpoint-every 200 --shard-tables";
  ASSERT_EQ(launch(ranks(2, "train.csv --model fm --batch-size 4 --out plain " + flags)).status, 0);
  start(LACUNA_RECOVERY_FLAG " --mca btl self,vader", 6, "--stragglers 1 --reduction 2 --timeout 4 --trace trace.json",
        flags);
  signal(0, SIGKILL);
  finish();
  EXPECT_EQ(read_file("model/manifest.safetensors"), read_file("plain/manifest.safetensors")) << read_file("job.err");
  expect_the_model_of_one_process();
  EXPECT_EQ(report()["groups"]["count"], 2);
  EXPECT_GT(report()["ranks"][0]["late_steps"], 0);
  EXPECT_THAT(read_file("job.err"), HasSubstr("they divide the rows of"));
  EXPECT_THAT(read_file("job.out"), HasSubstr("test: 333 rows"));
  EXPECT_THAT(read_file("job.err"), HasSubstr("rank 0 did not answer, and is not in the trace"));
  EXPECT_THAT(files_here(), testing::Each(testing::Not(testing::StartsWith(".lacuna"))));
}

TEST_F(Stragglers, GroupsThatAreAllSignalledSaveTheirState) {
  start(LACUNA_RECOVERY_FLAG " --mca btl self,tcp", 4, "--stragglers 1 --no-coordinator", "--epochs 12");
  for (const int rank : {1, 3, 2, 0}) signal(rank, SIGTERM);
  finish();
  EXPECT_EQ(report()["status"], "failed");
  EXPECT_THAT(report()["error"].get<std::string>(), testing::AnyOf(HasSubstr("left the job"), HasSubstr("stopped")));
  succeed("train train.csv --resume model --out model --report report");
  expect_the_model_of_one_process();
}

TEST_F(Stragglers, AWarningToOneRankOrToEveryShardedGroupSavesAndSaysSo) {
  for (const auto& [strategy, warned] : std::vector<std::pair<std::string, std::vector<int>>>{
           {"", {2}}, {"--shard-tables", {3}}, {"--shard-tables --stragglers 1", {1, 3, 2, 0}}}) {
    SCOPED_TRACE(strategy);
    std::filesystem::remove_all("model");
    std::filesystem::remove("job.err");
    const std::string flags = "--hash-rows 40000 --epochs 12";
    start("--mca btl self,vader", 4, strategy + " --continue", flags);
    for (const int rank : warned) signal(rank, SIGUSR1);
    const int status = finish();
    EXPECT_EQ(WEXITSTATUS(status), 75) << read_file("job.err");
    EXPECT_THAT(report()["error"].get<std::string>(), HasSubstr("stopped by SIGUSR1"));
    const Outcome rest = succeed("train --label clicked train.csv --model fm --batch-size 4 " + flags +
                                 " --continue --out model --report report");
    EXPECT_THAT(rest.err, HasSubstr("going on with model"));
    expect_the_model_of_one_process();
  }
}

TEST_F(Stragglers, GroupsShareTheReadingAndTheTrialWhateverTheirThreads) {
  write_file("long.csv", run_program(LACUNA_CLICK_LOG, "9000 3").out);
  ASSERT_EQ(launch(ranks(2, "long.csv --out plain")).status, 0);
  const std::string flags = "long.csv --out model --stragglers 1 --no-coordinator --threads ";
  const Outcome grouped = launch(ranks(2, flags + "1") + " :" + ranks(3, flags + "3"));
  EXPECT_EQ(grouped.status, 0) << grouped.err;
  EXPECT_EQ(read_file("model"), read_file("plain"));
  EXPECT_THAT(grouped.out, HasSubstr("train: 9000 rows"));
}

TEST_F(Stragglers, GroupsAreDrawnAndRefuseWhatCannotWork) {
  EXPECT_THAT(succeed("graph --shard-tables --stragglers 1 --reduction 2").out, HasSubstr("coded 2 of 3"));
  expect_refusal("train train.csv --label clicked --no-coordinator", 2, "--no-coordinator needs --stragglers");
  expect_refusal("graph --no-coordinator --stragglers 2 --ranks 2", 2, "needs 3 ranks, but the job has 2");
  EXPECT_THAT(launch(ranks(2, "- --stragglers 1 --no-coordinator </dev/null")).err,
              HasSubstr("/dev/stdin is piped in"));
}

TEST_F(Stragglers, AnImpossibleCodeIsRefusedAndOneProcessNeedsNone) {
  expect_failure(launch(ranks(3, "train.csv --stragglers 1 --reduction 2 --out model --report report")),
                 "the nearest possible: (2, 1, 1), (2, 0, 2)");
  EXPECT_THAT(succeed("train train.csv --label clicked --stragglers 1 --epochs 1").err, HasSubstr("nothing is coded"));
  expect_refusal("train train.csv --label clicked --stragglers 1 --allreduce dense", 2, "--allreduce cannot go with");
}

}  // namespace
}  // namespace lacuna::test
