// How a job starts and ends under a real launcher, and what a script can tell of it.
#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

class Endings : public Mpirun {
 protected:
  static Outcome two_ranks(const std::string& first, const std::string& second) {
    return launch(" -np 1 '" LACUNA_ENDING "' " + first + " : -np 1 '" LACUNA_ENDING "' " + second);
  }
  static void leave_an_old_report() {
    succeed("train train.csv --label clicked --epochs 1 --report report");
    ASSERT_EQ(report()["status"], "ok");
  }
};

TEST_F(Endings, AWorldInAGlobalVariableOrAForkedChildEndsCleanly) {
  const Outcome outcome = two_ranks("plain", "forks");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, Not(HasSubstr("lacuna")));
}

TEST_F(Endings, ASecondWorldKeepsTheVectorWidthThatTheRanksAgreedOn) {
  const Outcome mixed = two_ranks("plain", "narrow");
  EXPECT_EQ(mixed.status, 0) << mixed.err;
  EXPECT_EQ(mixed.out.substr(0, mixed.out.size() / 2), mixed.out.substr(mixed.out.size() / 2));
  EXPECT_EQ(mixed.out, two_ranks("narrow", "narrow").out);
}

TEST_F(Endings, ARankThatFreezesAfterItsGoodbyeIsNamed) {
  const Outcome outcome = two_ranks("brief", "brief_and_frozen");
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("rank 1 did not finish within the timeout of 2 seconds"));
}

TEST_F(Endings, ARankThatFreezesAfterMpiHasEndedIsKilledAndMpirunNamesIt) {
  const Outcome outcome = two_ranks("brief", "brief_and_frozen_last");
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err + outcome.out, testing::ContainsRegex("rank 1 with PID .*signal 9"));
}

TEST_F(Endings, ARankMayExitFromASignalHandlerDuringACollective) {
  const Outcome outcome = two_ranks("exits_in_a_handler", "sleeps");
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err, HasSubstr("rank 0 exits in the middle of a collective call"));
}

TEST_F(Endings, AJobThatIsSuspendedWhileOneRankStillWorksGoesOn) {
  const Outcome outcome = two_ranks("brief_and_suspended_at_work", "brief_and_suspended");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("the work is done"));
}

TEST_F(Endings, TasksThatMpiDoesNotJoinAreRefusedByTheLaunchersSetting) {
  const std::string train =
      " '" LACUNA_COMMAND "' train train.csv --label clicked --epochs 1 --out model --report report";
  for (const std::string setting : {"PMI_SIZE=2", "SLURM_STEP_NUM_TASKS=2"}) {
    leave_an_old_report();
    const std::string variables = setting + (setting[0] == 'P' ? " PMI_RANK=0" : "") + " ASAN_OPTIONS=detect_leaks=0";
    expect_failure(run_program("env", variables + train), setting + " says that 2 tasks were started");
  }
  succeed("train train.csv --label clicked --epochs 1 --out model");
  const auto predicted = [](const std::string& variables) {
    return run_program("env", variables + " '" LACUNA_COMMAND "' predict model test.csv").out;
  };
  EXPECT_EQ(predicted("PMI_SIZE=2 PMI_RANK=0"), succeed("predict model test.csv").out);
  EXPECT_EQ(predicted("PMI_SIZE=2 PMI_RANK=1"), "");
  EXPECT_EQ(predicted("PMI_RANK=1"), predicted(""));
  // As in a batch script, and as under an mpirun that srun started.
  EXPECT_EQ(run_program("env", "SLURM_NTASKS=2 SLURM_PROCID=0" + train).status, 0);
  EXPECT_EQ(launch(" -x SLURM_STEP_NUM_TASKS=2 -np 1" + train).status, 0);
}

TEST_F(Endings, OneTaskCanRunSeveralCommands) {
  const std::string train = "\"$0\" train train.csv --label clicked --out model ";
  const std::string rest = "&& \"$0\" export model >table && \"$0\" predict model test.csv >>out' '" LACUNA_COMMAND "'";
  EXPECT_EQ(launch(" -np 1 sh -c '" + train + "--epochs 1 && " + train + "--resume model --epochs 2 " + rest).status,
            0);
  EXPECT_EQ(read_file("out"), succeed("predict model test.csv").out);
  std::filesystem::remove("out");
  EXPECT_EQ(launch(" -np 2 sh -c '" + train + "--epochs 1 " + rest).status, 0);
  EXPECT_EQ(read_file("out"), succeed("predict model test.csv").out);
}

TEST_F(Endings, NoOldReportSurvivesARunThatFailsBeforeItCanWriteOne) {
  for (const char* const mistake : {"--epochs 0", "--no-such-flag", "--dim 4", "--multi-separator ab"}) {
    leave_an_old_report();
    EXPECT_EQ(run_lacuna("train train.csv --label clicked --report report " + std::string(mistake)).status, 2);
    EXPECT_EQ(report()["status"], "failed") << mistake;
  }
  constexpr auto kPrivate = std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;
  std::filesystem::permissions("report", kPrivate);
  leave_an_old_report();
  EXPECT_EQ(std::filesystem::status("report").permissions(), kPrivate);
  expect_refusal("train train.csv --label clicked --report train.csv", 2, "would overwrite");
  EXPECT_TRUE(std::filesystem::exists("train.csv"));

  leave_an_old_report();
  launch(" " LACUNA_RECOVERY_FLAG " -np 1 false :" +
         ranks(2, "train.csv --stragglers 1 --timeout 0.5 --report report"));
  EXPECT_EQ(report()["status"], "failed");
}

}  // namespace
}  // namespace lacuna::test
