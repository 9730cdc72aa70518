#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

using Plan = InScratchFolder;

TEST_F(Plan, ReproducesThePapersTableForEightWorkers) {
  const std::string out = succeed("plan --workers 8 --t1 1.6 --rate1 0.8 --t2 6 --rate2 0.1").out;
  EXPECT_THAT(out, testing::ContainsRegex("1 +36.1138 +29.2288 +27.3351 +26.7469 +26.4574 +26.0891 +25.4172 +24.1063\n"
                                          " +2 +23.1036 +21.3994 +21.5369 +21.9114 +22.2099 +22.3189 +22.1405\n"
                                          " +3 +22.2604 +21.3697 +21.5749 +21.9095 +22.1707 +22.2772\n"));
  EXPECT_THAT(out, HasSubstr("Best: (d, s, m) = (4, 1, 3) at 21.3697, 41% less than uncoded"));
  EXPECT_THAT(out, Not(HasSubstr("would be faster")));
}

TEST_F(Plan, GroupsWaitForTheSlowestOfTheirFastestMembers) {
  // With sending alone, the first of each pair takes Exp(2), and the later of two such times 1/2 + 1/4.
  const std::string out = succeed("plan --workers 4 --t1 0 --rate1 1e12 --t2 0 --rate2 1").out;
  EXPECT_THAT(out.substr(out.find("Groups")), testing::ContainsRegex("1 +2.08333 +0.750000 "));
}

TEST_F(Plan, SaysWhenAllreduceWouldBeFaster) {
  EXPECT_THAT(succeed("plan --workers 8 --t1 1 --rate1 100 --t2 0.1 --rate2 100").out,
              HasSubstr("Plain allreduce would be faster"));
}

TEST_F(Plan, ComparesTheThreeStrategiesOnTheSameRanks) {
  // Computing a subset takes Exp(1), and a link carries a gradient in 0.1.
  // Allreduce: the slowest of 4 computes 3/4 of a subset in 3/4 * 25/12, and the ring moves 1.5 gradients.
  // Star: the fastest of 3 computes 3 subsets in 1, and rank 0 moves 6 gradients.
  // Groups: the slower of two pairs computes 1.5 subsets in 1.5 * 3/4, and a member moves 2 gradients.
  EXPECT_THAT(succeed("plan --workers 3 --t1 0 --rate1 1 --t2 0.1 --rate2 1e12").out,
              HasSubstr("on 4 ranks, with the way back:\n"
                        "Strategy    s   m        Time  Flags for lacuna train\n"
                        "allreduce   0   1     1.71250  none\n"
                        "star        2   1     1.60000  --stragglers 2 --reduction 1\n"
                        "groups      1   1     1.32500  --no-coordinator --stragglers 1 --reduction 1\n"
                        "Use: --no-coordinator --stragglers 1 --reduction 1\n\n"));
  // With free links, the star takes 1 and the groups take 1.125.
  EXPECT_THAT(succeed("plan --workers 3 --t1 0 --rate1 1 --t2 0 --rate2 1e12").out,
              HasSubstr("Use: --stragglers 2 --reduction 1\n"));
}

TEST_F(Plan, SaysWhenOneProcessWouldBeFaster) {
  // 8 * (1.6 + 1 / 0.8)
  EXPECT_THAT(succeed("plan --workers 8 --t1 1.6 --rate1 0.8 --t2 6 --rate2 0.1").out,
              HasSubstr("one process, which sends nothing, beats all three: it takes 22.8."));
}

TEST_F(Plan, SaysWhyItLeavesGroupsOut) {
  const std::string times = " --t1 1 --rate1 1 --t2 1 --rate2 1";
  EXPECT_THAT(succeed("plan --workers 1" + times).out, HasSubstr("two groups need 4 ranks or more"));
  EXPECT_THAT(succeed("plan --workers 8 --max-load 1" + times).out, HasSubstr("need a --max-load of 2 or more"));
}

TEST_F(Plan, KeepsTheLoadOfGroupsWithin32) {
  // With free links, two groups of 33 are best: each computes 32.5 subsets, and the slower takes 32.5 / 33 * 1.5.
  // A load of 32 makes the same groups, with a spare member in each.
  EXPECT_THAT(succeed("plan --workers 65 --t1 0 --rate1 1 --t2 0 --rate2 1e12 --max-load 33").out,
              HasSubstr("1.47727  --no-coordinator --stragglers 31 --reduction 1\n"));
}

TEST_F(Plan, TakesTheMostWorkersThatACodeCanHave) {
  const std::string times = " --t1 1 --rate1 100 --t2 1 --rate2 100 --max-load 4";
  EXPECT_THAT(succeed("plan --workers 65536" + times).out, HasSubstr("on 65537 ranks"));
  expect_refusal("plan --workers 65537" + times, 2, "from 1 to 65536");
}

TEST_F(Plan, FitsItsTimesToAReport) {
  // Computing 2 subsets takes 1.5 ± 0.5. Half a gradient takes 4 ± 1, and 2 that were cut off at 6 add 6 to 6 events.
  write_file("run.json", R"({"status": "ok", "coding": {
    "workers": 4, "load": 2, "reduction": 2, "reply_bytes": 50, "sum_bytes": 100,
    "seconds_computing": {"finished": 6, "total": 9, "squares": 15, "unfinished": 0, "unfinished_total": 0},
    "seconds_replying": {"finished": 6, "total": 24, "squares": 102, "unfinished": 2, "unfinished_total": 12}}})");
  EXPECT_THAT(succeed("plan --report run.json").out,
              HasSubstr("4 workers with\n  t1 = 0.5, rate1 = 4, t2 = 6, rate2 = 0.25, growth = 0"));
  EXPECT_THAT(succeed("plan --report run.json --workers 8 --t2 1").out, HasSubstr("t1 = 0.25, rate1 = 8, t2 = 1,"));
}

TEST_F(Plan, RefusesWhatItCannotPlanFrom) {
  expect_refusal("plan --workers 8", 2, "all of --workers, --t1");
  expect_refusal("plan --report absent", 1, "absent: cannot open");
  expect_refusal("plan --report .", 1, ".: cannot read");
  write_file("allreduce", R"({"status": "ok"})");
  expect_refusal("plan --report allreduce", 1, "with --stragglers 0");
  write_file("other", "[1, 2");
  expect_refusal("plan --report other", 1, "other: not a report");
}

}  // namespace
}  // namespace lacuna::test
