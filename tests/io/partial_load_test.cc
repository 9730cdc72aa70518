// Loading a checkpoint into another graph than the one that saved it.
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using Names = std::vector<std::string>;
using testing::IsEmpty;

/// A table under some layers. The table has Adagrad, and the layers have `layer_optimizer`.
struct Stack {
  explicit Stack(const std::map<std::string, int64_t>& layers, optim::Optimizer layer_optimizer = optim::Momentum()) {
    Dense x = lookup(table, ids);
    for (const auto& [name, units] : layers) x = dense(name, x, units);
    std::vector<Value> parameters = graph.variables();
    parameters.erase(parameters.begin());
    const Dense loss = sum(square(x));
    train = runtime.compile({}, {optim::Adagrad().minimize(loss, {table}), layer_optimizer.minimize(loss, parameters)});
  }

  void step() const { train.value()({{ids, Ints{1, 2}}}); }
  Floats values(const std::string& name) const {
    const std::vector<Value> all = graph.variables();
    const Value found = *std::ranges::find(all, name, &Value::name);
    return (found.is<Table>() ? runtime.read_rows(found.as<Table>()) : runtime.read(found.as<Parameter>())).values;
  }

  Graph graph;
  Ids ids = graph.ids("ids");
  Table table = graph.table("table", 3, 2, init::normal(1));
  Runtime runtime{graph};
  std::optional<Step> train;
};

class PartialLoad : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    saved.step();
    io::save_checkpoint(saved.runtime, "saved");
  }

  Stack saved{{{"a", 2}, {"b", 2}}};
  io::LoadReport report;
};

TEST_F(PartialLoad, IsNeededForAGraphThatLacksTrainedVariables) {
  Stack shallow({{"a", 2}});
  const Floats before = shallow.values("table");
  for (const bool weights_only : {false, true}) {
    EXPECT_ERROR(io::load_checkpoint(shallow.runtime, "saved", {.weights_only = weights_only}),
                 "saved: it has 2 trained variables that the graph lacks: \"b/bias\", \"b/weights\"");
  }
  EXPECT_EQ(shallow.values("table"), before);
  io::load_checkpoint(shallow.runtime, "saved", {.partial = &report});
  EXPECT_EQ(shallow.values("table"), saved.values("table"));
  EXPECT_THAT(report.not_loaded, IsEmpty());
  EXPECT_EQ(report.left_in_file,
            (Names{"b/bias", "b/bias/momentum/velocity", "b/weights", "b/weights/momentum/velocity"}));
}

TEST_F(PartialLoad, IsNotNeededForOptimizerStateOrFrozenVariables) {
  saved.graph.parameter("mask", {2}, init::zeros(), {.trainable = false});
  io::save_checkpoint(saved.runtime, "saved");
  Graph graph;
  const Table table = graph.table("table", 3, 2, init::zeros());
  dense("b", dense("a", lookup(table, graph.ids("ids")), 2), 2);
  Runtime serving(graph);
  io::load_checkpoint(serving, "saved");
  EXPECT_EQ(serving.read_rows(table).values, saved.values("table"));
}

TEST_F(PartialLoad, LeavesNewAndResizedLayersTheirInitialValues) {
  const std::map<std::string, int64_t> layers{{"a", 2}, {"b", 3}, {"c", 1}};
  Stack deeper(layers);
  io::load_checkpoint(deeper.runtime, "saved", {.weights_only = true, .partial = &report});
  EXPECT_EQ(
      report.describe(),
      "taken: \"a/bias\", \"a/weights\", \"table\"\nnot loaded: \"b/bias\", \"b/weights\", \"c/bias\", \"c/weights\"\n"
      "left in the file: \"a/bias/momentum/velocity\", \"a/weights/momentum/velocity\", \"b/bias\", "
      "\"b/bias/momentum/velocity\", \"b/weights\", \"b/weights/momentum/velocity\", \"table/adagrad/accumulator\"\n");
  EXPECT_EQ(deeper.values("a/weights"), saved.values("a/weights"));
  EXPECT_EQ(deeper.values("c/weights"), Stack(layers).values("c/weights"));
  deeper.step();
}

TEST_F(PartialLoad, KeepsATablesStateWhenOnlyTheOtherOptimizerHasChanged) {
  Stack other({{"a", 2}, {"b", 2}}, optim::Adam());
  EXPECT_ERROR(io::load_checkpoint(other.runtime, "saved"), "{.partial = &report}");
  io::load_checkpoint(other.runtime, "saved", {.partial = &report});
  EXPECT_THAT(report.taken, testing::Contains("table/adagrad/accumulator"));
  EXPECT_THAT(report.not_loaded, testing::Each(HasSubstr("/adam/")));
  EXPECT_EQ(other.runtime.step_count(), 1);
  other.step();
  saved.step();
  EXPECT_EQ(other.values("table"), saved.values("table"));
}

TEST_F(PartialLoad, RefusesAFileThatHasNothingForTheGraph) {
  Graph graph;
  graph.parameter("other", {1}, init::zeros());
  Runtime runtime(graph);
  EXPECT_ERROR(io::load_checkpoint(runtime, "saved", {.partial = &report}), "none of its tensors");
}

TEST_F(PartialLoad, TakesAKeyedTableWithoutItsOldOptimizersState) {
  const auto run = [&](optim::Optimizer optimizer, bool loads) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Table table = graph.keyed_table("keyed", 1, init::zeros());
    Runtime runtime(graph);
    const Step step = runtime.compile({}, optimizer.minimize(sum(lookup(table, ids))));
    if (loads) io::load_checkpoint(runtime, "keyed", {.partial = &report});
    // An id that a schema lacks is no key.
    step({{ids, Ints{5, io::kUnseen}}});
    EXPECT_EQ(runtime.keys(table), Ints{5});
    io::save_checkpoint(runtime, "keyed");
    return runtime.read_rows(table).values;
  };
  EXPECT_THAT(run(optim::Adagrad({.learning_rate = 1, .initial_accumulator = 0}), false), ElementsAre(-1));
  EXPECT_THAT(run(optim::Momentum({.learning_rate = 2}), true), ElementsAre(-3));
  EXPECT_EQ(report.not_loaded, Names{"keyed/momentum/velocity"});
}

}  // namespace
}  // namespace lacuna::test
