// What the command draws: graphs, timelines and learning curves.
#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

using Pictures = Mpirun;
using testing::StartsWith;

TEST_F(Pictures, OfATrainingRunAreInTheFormatOfTheFileName) {
  for (const std::string name : {"g.dot", "g.svg", "g.png", "g.txt"})
    succeed("train train.csv --label clicked --epochs 1 --out model --graph " + name);
  EXPECT_THAT(read_file("g.dot"), AllOf(StartsWith("digraph"), HasSubstr("lookup")));
  EXPECT_THAT(read_file("g.svg"), AllOf(HasSubstr("<svg"), HasSubstr(">weights<")));
  EXPECT_THAT(read_file("g.png"), StartsWith("\x89PNG"));
  EXPECT_THAT(read_file("g.txt"), HasSubstr("%ids: i64[batch, 5] = feed()\n"));
  EXPECT_EQ(succeed("graph model").out, read_file("g.dot"));
  expect_refusal("graph model --model fm", 2, "cannot go with MODEL");
  expect_refusal("graph train.csv", 1, "train.csv");
}

TEST_F(Pictures, ShowAnyStageAndStrategyWithoutDataOrMpirun) {
  EXPECT_THAT(succeed("graph --model deepfm --stage forward").out,
              AllOf(HasSubstr("hidden_2"), Not(HasSubstr("backward"))));
  EXPECT_THAT(succeed("graph --stage written").out,
              AllOf(HasSubstr("indexed_slices"), Not(HasSubstr("lookup_and_sum"))));
  EXPECT_THAT(succeed("graph").out, AllOf(HasSubstr("lookup_and_sum"), Not(HasSubstr("communication"))));
  EXPECT_THAT(succeed("graph --ranks 4").out,
              AllOf(HasSubstr("sparse_allreduce"), Not(HasSubstr(R"(label="coalesce)"))));
  EXPECT_THAT(
      succeed("graph --ranks 6 --stragglers 1 --reduction 2 --collapse 'subset_*'").out,
      AllOf(HasSubstr("workers=5, stragglers=1"), HasSubstr(R"(label="subset_3\n)"), Not(HasSubstr("allreduce"))));
  expect_refusal("graph --stage last", 2, "not one of forward, written, remove_identities");
  expect_refusal("graph --ranks 3 --stragglers 2", 2, "of the 3 ranks, one coordinates");
  expect_refusal("graph --stage forward --ranks 3 --stragglers 2", 2, "of the 3 ranks, one coordinates");
  expect_refusal("graph --collapse nosuch --out g.txt", 2, "--collapse: there is no scope");
  expect_refusal("graph --out g.pdf", 2, "must end in .svg");
}

TEST_F(Pictures, OfEveryPassAreDumpedForOneVariable) {
  const std::string command = " '" LACUNA_COMMAND "' train train.csv --label clicked --epochs 1";
  std::filesystem::create_directories("dump/01_training");
  write_file("dump/01_training/1_place_exchanges.txt", "of an earlier run");
  write_file("dump/01_training/notes.txt", "mine");
  EXPECT_EQ(run_program("env", "LACUNA_DUMP=dump" + command).status, 0);
  EXPECT_FALSE(std::filesystem::exists("dump/01_training/1_place_exchanges.txt"));
  EXPECT_EQ(read_file("dump/01_training/notes.txt"), "mine");
  EXPECT_THAT(read_file("dump/01_training/0_written.txt"), HasSubstr("= gradient("));
  EXPECT_THAT(read_file("dump/01_training/1_remove_identities.txt"),
              AllOf(HasSubstr("= lookup("), Not(HasSubstr("= gradient("))));
  EXPECT_THAT(read_file("dump/01_training/4_fuse.dot"), HasSubstr("lookup_and_sum"));
  EXPECT_THAT(read_file("dump/02_evaluation/0_written.txt"), AllOf(HasSubstr("= lookup("), Not(HasSubstr("adagrad"))));
  EXPECT_THAT(run_program("env", "LACUNA_DUMP=train.csv" + command).err,
              HasSubstr("LACUNA_DUMP: train.csv/01_training: cannot write"));
}

TEST_F(Pictures, TraceHasNestedEventsOnALaneForEachThreadOfEachRank) {
  const Outcome outcome =
      launch(ranks(2, "train.csv --model fm --epochs 1 --threads 2 --trace t.json --trace-steps 7 --graph g.dot"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const nlohmann::json trace = report("t.json");
  std::map<int, std::string> processes, threads;
  std::map<std::string, int> counts;
  std::map<int, std::vector<int64_t>> open_ends;
  for (const nlohmann::json& event : trace["traceEvents"]) {
    const std::string name = event["name"];
    if (name == "process_name") processes[event["pid"]] = event["args"]["name"];
    if (name == "thread_name") threads[event["tid"]] = event["args"]["name"];
    if (event["ph"] != "X") continue;
    ++counts[processes.at(event["pid"]) + ", " + threads.at(event["tid"]) + ": " + name];
    const int64_t begin = std::llround(1000 * event["ts"].get<double>());
    const int64_t end = begin + std::llround(1000 * event["dur"].get<double>());
    std::vector<int64_t>& ends = open_ends[event["tid"]];
    while (!ends.empty() && ends.back() <= begin) ends.pop_back();
    EXPECT_TRUE(ends.empty() || end <= ends.back()) << event;
    ends.push_back(end);
  }
  for (const std::string rank : {"rank 0", "rank 1"}) {
    EXPECT_EQ(counts[rank + ", thread 1: step"], 7);
    EXPECT_EQ(counts[rank + ", communication: sparse_allreduce"], 7);
  }
  EXPECT_THAT(read_file("g.dot"), HasSubstr("µs, "));
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("14 steps took"), HasSubstr(" 14  sparse_allreduce ")));
  EXPECT_EQ(occurrences(outcome.err, "source line"), 1);
}

TEST_F(Pictures, CurvesHaveTheLossesThatWerePrinted) {
  const Outcome outcome = succeed("train train.csv --label clicked --model linear --test test.csv --curves c.svg");
  const std::string svg = read_file("c.svg");
  const auto loss_after = [](const std::string& text, const std::string& mark) {
    return text.substr(text.find("log loss ", text.find(mark)) + 9, 6);
  };
  const std::string from_epoch_2 = outcome.err.substr(outcome.err.find("trial epoch 2"));
  EXPECT_THAT(svg, HasSubstr("<title>epoch 2: " + loss_after(from_epoch_2, "held-out") + "<"));
  EXPECT_THAT(svg, HasSubstr(": " + loss_after(outcome.out, "test:") + "<"));
  EXPECT_EQ(occurrences(svg, "<circle"), occurrences(outcome.err, "trial epoch") + 1);
  EXPECT_EQ(occurrences(svg, "<polyline"), 4);
}

}  // namespace
}  // namespace lacuna::test
