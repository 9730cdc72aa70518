#include <atomic>
#include <chrono>
#include <filesystem>
#include <thread>

#include "tests/support/support.h"

namespace lacuna::test {
namespace {

TEST(Feeds, AreCheckedAgainstTheirTypesAndEachOther) {
  Graph graph;
  const Dense x = graph.input("x", {2});
  const Dense y = graph.input("y");
  const Bags bags = graph.bags("bags");
  const Dense total = sum(x, 1) + y;
  const Step step = Runtime(graph).compile({total});
  const Floats two{1, 2};
  const Floats one{5};
  EXPECT_ERROR(step({{x, two}}), "this step needs feed \"y\"");
  EXPECT_ERROR(step({{x, two}, {y, one}, {y, one}}), "feed \"y\" was given twice");
  EXPECT_ERROR(step({{x, one}}), "1 values were given, not a multiple of 2");
  EXPECT_ERROR(step({{x, two}, {y, two}}), "2 values were given, not 1; feed \"x\" made batch = 1");
  EXPECT_ERROR(step({{x, two, {2, 1}}}), "the shape [2, 1] does not fit");
  EXPECT_ERROR(step({{x, two, {2, 2}}}), "2 values do not fill the shape [2, 2]");
  EXPECT_ERROR(step({{total, one}}), "add cannot be fed");
  EXPECT_ERROR(step({{Graph().input("x"), one}}), "another graph");
  EXPECT_ERROR(step({{bags, {Ints{1}, Ints{0}}}}), "the offsets must run from 0 to the number of ids");
  EXPECT_ERROR(step({{bags, {Ints{1}, Ints{0, 2, 1}}}}), "offsets[2] is less");
  EXPECT_ERROR(step({{bags, {Ints{1}, Ints{0, 1}, one}}}), "not declared with {.weighted = true}");
  EXPECT_EQ(step({{y, one}, {x, two}}).scalar(total), 8);
}

TEST(Feeds, BindSymbolsInAnyOrderOrByAnExplicitShape) {
  Graph graph;
  const Dense history = graph.input("history", {Dim::symbol("length")});
  const Dense label = graph.input("label");
  const Dense means = mean(history, 1);
  const Step step = Runtime(graph).compile({means});
  const Floats six{1, 2, 3, 4, 5, 6};
  EXPECT_EQ(step({{history, six}, {label, Floats{0, 0}}}).tensor(means).values, (Floats{2, 5}));
  EXPECT_EQ(step({{history, six, {3, 2}}}).tensor(means).values, (Floats{1.5, 3.5, 5.5}));
  EXPECT_ERROR(step({{history, six}}), "give the shape too");
}

TEST(Feeds, KeepATemporaryVector) {
  Graph graph;
  const Dense x = graph.input("x");
  const std::vector<Feed> feeds{{x, Floats{1, 2, 3}}};
  EXPECT_EQ(evaluate(sum(x), feeds), Floats{6});
}

TEST(Feeds, ASharedFeedHasALengthOfItsOwn) {
  Graph graph;
  const Ids item = graph.ids("item");
  const Ids negatives = graph.shared_ids("negatives", {Dim::symbol("k")});
  const Table table = graph.table("table", 3, 1, init::values({1, 2, 3}));
  const Dense scores = matmul(lookup(table, item), lookup(table, negatives), {.transpose_b = true});
  EXPECT_EQ(Runtime(graph).compile({scores})({{item, Ints{0, 1}}, {negatives, Ints{2, 1, 0}}}).tensor(scores),
            (Tensor<float>{{2, 3}, {3, 2, 1, 6, 4, 2}}));
}

TEST(Runtime, AResultOwnsItsValuesAndShowsTheWeightsBeforeTheUpdate) {
  Graph graph;
  const Parameter w = graph.parameter("w", {}, init::constant(4));
  Runtime runtime(graph);
  const Step step = runtime.compile({w}, optim::Sgd({.learning_rate = 0.25}).minimize(square(w)));
  const Result first = step();
  EXPECT_EQ(step().scalar(w), 2);
  EXPECT_EQ(first.scalar(w), 4);
  EXPECT_EQ(runtime.compile({w})().scalar(w), 1);
  EXPECT_EQ(runtime.step_count(), 2);
  EXPECT_ERROR(first.scalar(w + 1), "not among the fetches");
}

TEST(Runtime, CopiesRowsInAndOutAndRefusesABadWriteWhole) {
  Graph graph;
  const Table table = graph.table("table", 3, 2, init::zeros());
  Runtime runtime(graph);
  runtime.write_rows(table, {2, 0}, Floats{1, 2, 3, 4});
  EXPECT_ERROR(runtime.write_rows(table, {1, 3}, Floats{9, 9, 9, 9}), "row 3 is outside table \"table\" (3 rows)");
  EXPECT_ERROR(runtime.write_rows(table, Floats{9}), "1 values were given for \"table\", not 6");
  EXPECT_EQ(runtime.read_rows(table).values, (Floats{3, 4, 0, 0, 1, 2}));
  EXPECT_EQ(runtime.read_rows(table, {2}), (Tensor<float>{{1, 2}, {1, 2}}));
  EXPECT_ERROR(runtime.compile({table}), "use read_rows");
  EXPECT_ERROR(Runtime(Graph()).read_rows(table), "another graph");
  EXPECT_ERROR(Runtime(graph, {.threads = -1}), "threads must be");
}

TEST(Runtime, ReplansOnlyForALargerBatch) {
  Graph graph;
  const Dense x = graph.input("x");
  const Dense doubled = x * 2;
  const Dense total = sum(doubled);
  const Step step = Runtime(graph).compile({total, doubled});
  const auto planned_for = [&](size_t batch) {
    EXPECT_EQ(step({{x, Floats(batch, 1)}}).scalar(total), 2 * batch);
    return step.planned_bytes();
  };
  const int64_t for_thousand = planned_for(1000);
  EXPECT_EQ(planned_for(10), for_thousand);
  EXPECT_GT(planned_for(100'000), 400'000);
  EXPECT_EQ(planned_for(1000), planned_for(100'000));
}

TEST(Runtime, ManyShortExamplesAndThenOneLongOneNeedNoMoreMemoryThanEither) {
  Graph graph;
  const Dense x = graph.input("x", {Dim::symbol("length")});
  const Dense total = sum(relu(x * 2));
  const Step step = Runtime(graph, {.threads = 1}).compile({total});
  for (const int64_t batch : {10'000, 1, 10'000}) {
    EXPECT_EQ(step({{x, Floats(10'000, 1), {batch, 10'000 / batch}}}).scalar(total), 20'000);
    EXPECT_LT(step.planned_bytes(), 100'000);
  }
}

TEST(Runtime, PlannedMemoryDoesNotDependOnTheSizeOfATable) {
  const auto planned_for = [](int64_t rows) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Table table = graph.table("table", rows, 2, init::zeros());
    const Step step =
        Runtime(graph).compile({}, optim::Adagrad({.clip_norm = 1}).minimize(mean(square(lookup(table, ids) - 1))));
    step({{ids, Ints(200'000, rows - 1)}});
    return step.planned_bytes();
  };
  EXPECT_EQ(planned_for(100'000), planned_for(10'000'000));
}

TEST(Runtime, ADeepChainNeedsNeitherStackNorMemoryForEachLink) {
  constexpr int kLinks = 100'000;
  Graph graph;
  const Parameter w = graph.parameter("w", {}, init::constant(3));
  Dense y = w;
  for (int i = 0; i < kLinks; ++i) y = -y;
  const auto slope = gradients(y, {w}).front().as<Dense>();
  const Step step = Runtime(graph, {.simplify = false}).compile({y, slope});
  const Result result = step();
  EXPECT_EQ(result.scalar(y), 3);
  EXPECT_EQ(result.scalar(slope), 1);
  EXPECT_LE(step.planned_bytes(), 256);
}

/// Returns 1 if another node reaches its own Meet while this one waits.
struct Meet final : Op {
  explicit Meet(std::atomic<int>* counter) : arrived(counter) {}
  std::string_view name() const override { return "meet"; }
  Type infer(Inference& /*in*/) const override { return Type::dense({}); }
  void run(Kernel& kernel) const override {
    ++*arrived;
    for (int tries = 0; *arrived < 2 && tries < 20'000; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    kernel.output().values[0] = *arrived == 2 ? 1 : 0;
  }
  std::atomic<int>* arrived;
};

TEST(Scheduler, RunsIndependentNodesSideBySide) {
  Graph graph;
  const Dense x = graph.input("x");
  std::atomic<int> arrived = 0;
  const Dense met = make_node(Meet(&arrived), {x}) + make_node(Meet(&arrived), {x});
  EXPECT_EQ(Runtime(graph, {.threads = 2}).compile({met})({{x, Floats(100'000)}}).scalar(met), 2);
}

TEST(Scheduler, RunsEvaluationsOfOneStepSideBySideEachWithItsOwnFeeds) {
  Graph graph;
  const Dense x = graph.input("x");
  std::atomic<int> arrived = 0;
  const Dense y = x * make_node(Meet(&arrived), {x}) * graph.parameter("w", {}, init::constant(3));
  const Step step = Runtime(graph, {.threads = 1}).compile({y});
  const std::jthread other([&] { EXPECT_EQ(step({{x, Floats{1}}}).tensor(y).values, Floats{3}); });
  EXPECT_EQ(step({{x, Floats{2, 4}}}).tensor(y).values, (Floats{6, 12}));
}

TEST(Scheduler, ReportsTheSameFailureWhateverTheTimingAndThenGoesOn) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  Dense total = graph.constant(0);
  for (const char* name : {"a", "b", "c", "d"})
    total = total + sum(lookup(graph.table(name, 2, 8, init::constant(1)), ids));
  const Step step = Runtime(graph, {.threads = 4}).compile({total});
  for (int i = 0; i < 20; ++i) EXPECT_ERROR(step({{ids, Ints(5000, 9)}}), "table \"a\"");
  EXPECT_EQ(step({{ids, Ints(5000, 1)}}).scalar(total), 160'000);
}

TEST(Scheduler, MatrixProductsStartNoThreadsOfTheirOwn) {
  const auto thread_count = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); };
  Graph graph;
  const Dense w = graph.parameter("w", {512, 512}, init::constant(1));
  const Dense total = mean(matmul(w, w));
  const auto before = thread_count();
  EXPECT_EQ(Runtime(graph, {.threads = 1}).compile({total})().scalar(total), 512);
  EXPECT_LE(thread_count(), before);
}

}  // namespace
}  // namespace lacuna::test
