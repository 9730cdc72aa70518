// The lacuna command under a real mpirun.
#include <sys/stat.h>

#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

TEST_F(Mpirun, TrainsTheModelOfOneProcessAndSpeaksOnce) {
  const std::string flags = "train.csv --model fm --test test.csv ";
  const Outcome alone = succeed("train --label clicked " + flags + "--out alone --report alone.json");
  const Outcome together = launch(ranks(3, flags + "--out model --report report"));
  ASSERT_EQ(together.status, 0) << together.err;
  EXPECT_EQ(together.out, alone.out);
  EXPECT_EQ(together.err.find("on every row"), together.err.rfind("on every row"));
  EXPECT_THAT(predictions("model", "test.csv"),
              testing::Pointwise(testing::DoubleNear(1e-5), predictions("alone", "test.csv")));

  EXPECT_EQ(launch(" -np 2 '" LACUNA_COMMAND "' predict model test.csv").out, succeed("predict model test.csv").out);

  const nlohmann::json json = report();
  EXPECT_EQ(json["test"]["examples"], 333);
  EXPECT_EQ(json["steps"], report("alone.json")["steps"]);
  ASSERT_EQ(json["ranks"].size(), 3);
  int64_t examples = 0;
  for (const auto& rank : json["ranks"]) {
    examples += rank["examples"].get<int64_t>();
    EXPECT_GT(rank["bytes_sent"], 0);
    EXPECT_GT(rank["seconds_waiting"], 0);
  }
  EXPECT_EQ(examples, 1001 * json["epochs"].get<int64_t>());
}

TEST_F(Mpirun, AFileThatOneRankCannotReadEndsTheJob) {
  expect_failure(launch(ranks(2, "train.csv --out model --report report") + " :" + ranks(1, "absent.csv")),
                 "rank 2: absent.csv: cannot open");
}

TEST_F(Mpirun, ARankWithOtherOptionsEndsTheJob) {
  expect_failure(launch(ranks(1, "train.csv --model linear --out model --report report") + " :" +
                        ranks(1, "train.csv --optimizer sgd")),
                 "rank 1 has another graph, or other options");
  expect_failure(launch(ranks(1, "train.csv --out model --report report") + " :" + ranks(1, "test.csv")),
                 "rank 1: this rank has other rows");
}

TEST_F(Mpirun, ARankThatStaysSilentEndsTheJob) {
  // Opening a pipe that no one writes to never returns.
  ASSERT_EQ(::mkfifo("pipe", S_IRUSR | S_IWUSR), 0);
  expect_failure(launch(ranks(2, "train.csv --timeout 3 --out model --report report") + " :" + ranks(1, "pipe")),
                 "rank 2 stayed silent past the timeout");
}

}  // namespace
}  // namespace lacuna::test
