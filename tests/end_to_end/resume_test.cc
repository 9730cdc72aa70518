#include <sysexits.h>

#include <future>
#include <nlohmann/json.hpp>

#include "io/checkpoint/archive.h"
#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

class Resume : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    ASSERT_EQ(run_program(LACUNA_CLICK_LOG, "1500 1 >train.csv").status, 0);
  }

  /// Sends the signal once the command has printed `cue`. Returns what it printed.
  static std::string interrupt(const std::string& arguments, const std::string& cue, int signal) {
    write_file("err", "");
    auto job = std::async(std::launch::async, [&] {
      // NOLINTNEXTLINE(bugprone-command-processor): the test writes the whole command.
      return std::system(("echo $$ >pid; exec '" LACUNA_COMMAND "' " + arguments + " 2>err").c_str());
    });
    while (read_file("err").find(cue) == std::string::npos) {
      if (job.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready)
        return "it ended too soon: " + read_file("err");
    }
    ::kill(std::stoi(read_file("pid")), signal);
    const int status = job.get();
    EXPECT_TRUE(signal == SIGKILL ? status != 0 : WEXITSTATUS(status) == EX_TEMPFAIL) << status;
    return read_file("err");
  }
};

TEST_F(Resume, GivesTheBytesOfAnUnbrokenRunWithNoFlagRepeated) {
  for (const std::string name :
       {"sgd", "momentum", "nesterov", "adagrad", "row_wise_adagrad", "adam", "lazy_adam", "ftrl"}) {
    const std::string train =
        "train train.csv --label clicked --model fm --dim 3 --seed 4 --l2 0.01 --batch-size 750 --optimizer " + name;
    succeed(train + " --epochs 2 --out whole");
    succeed(train + " --epochs 1 --out half");
    succeed("train train.csv --resume half --epochs 2 --out half");
    EXPECT_TRUE(read_file("half") == read_file("whole")) << name;
  }
  expect_refusal("train train.csv --resume half --epochs 1", 2, "is past epoch 1 already");
  expect_refusal("train train.csv --resume half --optimizer sgd", 2, "--optimizer is ftrl in half, and cannot change");
  expect_refusal("train " LACUNA_FIXTURES "/picnics.csv --resume " LACUNA_FIXTURES "/version_1.safetensors", 1,
                 "can only predict");
}

TEST_F(Resume, ASignalSavesAndStopsInTheTrialOrAfterIt) {
  const std::string train = "train train.csv --label clicked --model deepfm --dim 2 --batch-size 1 --threads 1";
  succeed(train + " --out whole");
  EXPECT_THAT(interrupt(train + " --out model --report report", "trial epoch 1:", SIGINT),
              testing::ContainsRegex("stopped by SIGINT after step [0-9]+ of the trial"));
  EXPECT_EQ(nlohmann::json::parse(read_file("report"))["status"], "failed");
  EXPECT_THAT(succeed("predict model train.csv").err, HasSubstr("has not finished"));
  EXPECT_THAT(interrupt(train + " --resume model --out model", "on every row", SIGTERM),
              HasSubstr("to go on, add --resume model"));
  succeed("train train.csv --resume model --out model");
  EXPECT_TRUE(read_file("model") == read_file("whole"));
}

TEST_F(Resume, AHangupSavesAGzipPipesRowsUnlessItIsIgnored) {
  // The shell keeps the pipe open. The empty members overfill it, so the rows have been read when the signal is sent.
  write_file("script", R"(
    rm -f pipe model; mkfifo pipe; trap "$1" HUP
    gzip </dev/null >empty; for i in $(seq 14); do cat empty empty >twice; mv twice empty; done
    ')" LACUNA_COMMAND R"(' train pipe --stream --label clicked --out model --report report >/dev/full 2>&1 &
    exec 3>pipe
    gzip -1 <train.csv | cat - empty >&3
    kill -HUP $!; [ -n "$1" ] || exec 3>&-; wait $!)");
  for (const std::string trap : {"-", "''"}) {
    run_program("sh", "script " + trap);
    const auto report = nlohmann::json::parse(read_file("report"));
    EXPECT_EQ(report.value("error", "").find("stopped by SIGHUP") != std::string::npos, trap == "-");
    EXPECT_EQ(report["progressive"]["examples"], 1500);
    EXPECT_EQ(report["bad_rows"], 0);
    EXPECT_EQ(predictions("model", "train.csv").size(), 1500);
  }
}

TEST_F(Resume, ASignalSavesAStreamThatWaitsForItsNextFile) {
  ASSERT_EQ(run_program(LACUNA_CLICK_LOG, "16384 1 >long.csv").status, 0);
  ASSERT_EQ(run_program("mkfifo", "silent").status, 0);
  EXPECT_THAT(interrupt("train long.csv silent --stream --label clicked --out model", "16384 rows:", SIGTERM),
              HasSubstr("stopped by SIGTERM after step 64 and 16384 rows; to go on, add --resume model"));
  succeed("train long.csv train.csv --resume model --out model");
  succeed("train long.csv train.csv --stream --label clicked --out whole");
  EXPECT_TRUE(read_file("model") == read_file("whole"));
}

TEST_F(Resume, ASignalLeavesAnotherModelInPlace) {
  succeed("train train.csv --label clicked --epochs 1 --out model");
  const std::string previous = read_file("model");
  EXPECT_THAT(interrupt("train train.csv --label clicked --epochs 100000 --out model", "epoch 1:", SIGINT),
              HasSubstr("--resume model.unfinished"));
  EXPECT_TRUE(read_file("model") == previous);
  EXPECT_EQ(predictions("model.unfinished", "train.csv").size(), 1500);
}

TEST_F(Resume, TheSameCommandGoesOnAfterWarningsAndKillsAndRemovesWhatTheyLeft) {
  const std::string train = "train train.csv --label clicked --model deepfm --dim 2 --batch-size 1 --threads 1";
  const std::string job = train + " --out model --continue --checkpoint-every 500 --report report";
  succeed(train + " --out whole");
  EXPECT_THAT(interrupt(job, "trial epoch 1:", SIGUSR1), HasSubstr("to go on, run the same command again"));
  EXPECT_EQ(nlohmann::json::parse(read_file("report"))["can_go_on"], true);
  EXPECT_THAT(interrupt(job, "on every row", SIGKILL), HasSubstr("going on with model after step"));
  for (const char* const folder : {"model.saving", "model.delta-3.saving", ".lacuna-0123456789abcdef/model",
                                   ".lacuna-fedcba9876543210/other", ".lacuna-00000000000000ff.removed/report"})
    std::filesystem::create_directories(folder);
  write_file("model.delta-3.saving/.lacuna-1-0-0123456789abcdef.tmp", "");
  succeed(job);
  EXPECT_TRUE(read_file("model") == read_file("whole"));
  EXPECT_THAT(files_here(),
              ElementsAre(".lacuna-fedcba9876543210", "err", "model", "pid", "report", "train.csv", "whole"));
}

TEST_F(Resume, AKillLeavesAWholeCheckpoint) {
  const std::string train = "train train.csv --label clicked --batch-size 50 --epochs 100";
  succeed(train + " --out whole");
  interrupt(train + " --checkpoint-every 1 --out model", "epoch 1:", SIGKILL);
  // The save of the epoch's last step may have been under way.
  EXPECT_GE(io::Archive("model").count_field("lacuna.step"), 29);
  succeed("train train.csv --resume model --out model");
  EXPECT_TRUE(read_file("model") == read_file("whole"));
}

TEST_F(Resume, ANewFileAddsItsCategoriesAndKeepsTheOld) {
  write_file("old.csv", "y,a,b\n1,p,u\n0,q,v\n");
  write_file("new.csv", "b,y,a\nw,1,r\nx,0,s\n");
  succeed("train old.csv --label y --cross --model fm --epochs 30 --out model");
  const std::string old_rows = succeed("export model --column b").out;
  EXPECT_THAT(succeed("train new.csv --resume model --out model").err, HasSubstr("add 6 rows"));
  EXPECT_THAT(succeed("export model --column b").out, testing::StartsWith(old_rows + "b\tw\t"));
  for (const char* file : {"old.csv", "new.csv"})
    EXPECT_THAT(predictions("model", file), ElementsAre(testing::Gt(0.8), testing::Lt(0.2)));
}

}  // namespace
}  // namespace lacuna::test
