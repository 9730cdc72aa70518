#include <numeric>

#include "tests/support/support.h"

namespace lacuna::test {
namespace {

TEST(Dim, IsEqualWhereTheAlgebraIs) {
  const Dim b = Dim::batch();
  const Dim k = Dim::symbol("k");
  EXPECT_TRUE((b + k) * (b + 2) == b * b + 2 * b + k * b + k + k);
  EXPECT_FALSE(b == k);
  EXPECT_EQ((b * 0 + 3).value(), 3);
  EXPECT_EQ(to_string(Shape{b * 3, k + 1}), "[3*batch, 1 + k]");
  EXPECT_EQ(Type::dense({4, b}).example_axis(), 1);
  EXPECT_EQ(Type::dense({k}).example_axis(), std::nullopt);
  EXPECT_ERROR(b.value(), "not known until a step runs");
  EXPECT_ERROR(Dim(1LL << 40) * (1LL << 40), "overflows");
}

TEST(Graph, HandlesAreTypedAndOutliveTheGraphObject) {
  Value value;
  {
    Graph graph;
    value = graph.parameter("w", {2}, init::constant(3));
  }
  EXPECT_TRUE(value.is<Parameter>() && value.is<Dense>());
  EXPECT_FALSE((value.as<Dense>() + 1).is<Parameter>());
  EXPECT_ERROR(value.as<Table>(), "w is f32[2], which is not Table");
  EXPECT_EQ(evaluate(value.as<Dense>()), (Floats{3, 3}));
}

TEST(Graph, RefusesImpossibleDeclarations) {
  Graph graph;
  graph.input("x");
  EXPECT_ERROR(graph.ids("x"), "the name \"x\" is taken");
  EXPECT_ERROR(graph.ids(""), "the name is empty");
  EXPECT_ERROR(graph.input("y", {Dim::batch() * 2}), "a constant or one symbol");
  EXPECT_ERROR(graph.input("y", Shape(8, 1)), "more than 8 axes");
  EXPECT_ERROR(graph.shared_ids("y", {Dim::batch()}), "no batch axis");
  EXPECT_ERROR(graph.parameter("w", {Dim::batch()}, init::zeros()), "must be constant");
  EXPECT_ERROR(graph.table("t", -1, 2, init::zeros()), "negative");
  EXPECT_ERROR(graph.table("t", 1LL << 40, 1LL << 40, init::zeros()), "2^40");
  EXPECT_ERROR(graph.table("t", 2, 2, init::values({1, 2, 3})), "holds 4 values, not the 3 given");
  EXPECT_ERROR(init::normal(-1), "standard deviation");
  const Table huge = graph.table("huge", 1LL << 34, 64, init::zeros());
  EXPECT_ERROR(Runtime(graph).read_rows(huge, {0}), "cannot allocate 4096.0 GiB for \"huge\"");
}

TEST(Graph, ScopesNestAndEnd) {
  Graph graph;
  {
    const NameScope outer(graph, "tower");
    dense("layer", graph.input("x", {2}), 3);
  }
  EXPECT_EQ(graph.variables().at(0).name(), "tower/layer/weights");
  EXPECT_EQ(graph.input("y").name(), "y");
}

TEST(Init, HasTheStatedMomentsAndDependsOnlyOnSeedAndName) {
  const auto draw = [](const Initializer& initializer, const char* name, uint64_t seed, bool crowded = false) {
    Graph graph;
    if (crowded) graph.parameter("other", {5}, initializer);
    const Table table = graph.table(name, 200, 400, initializer);
    return Runtime(graph, {.seed = seed}).read_rows(table).values;
  };
  const auto expect_moments = [&](const Initializer& initializer, double centre, double variance) {
    const Floats values = draw(initializer, "w", 1);
    const double count = 80'000;
    EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / count, centre, 0.02 * std::sqrt(variance));
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count;
    EXPECT_NEAR(squares, variance + centre * centre, 0.02 * (variance + centre * centre));
  };
  expect_moments(init::normal(0.5), 0, 0.25);
  expect_moments(init::uniform(1, 4), 2.5, 0.75);
  expect_moments(init::glorot_uniform(), 0, 2.0 / 600);
  EXPECT_TRUE(draw(init::normal(1), "w", 1) == draw(init::normal(1), "w", 1, true));
  EXPECT_TRUE(draw(init::normal(1), "w", 1) != draw(init::normal(1), "v", 1));
  EXPECT_TRUE(draw(init::normal(1), "w", 1) != draw(init::normal(1), "w", 2));
}

TEST(Print, TheTextFormIsStable) {
  Graph graph;
  const Table table = graph.table("items", 100, 4, init::normal(0.1));
  const Dense loss = sum(lookup(table, graph.ids("item"), {.padding_id = 0}));
  EXPECT_EQ(
      to_text(Runtime(graph, {.fuse = false}).compile({}, optim::Sgd({.learning_rate = 0.5}).minimize(loss)).graph()),
      "%items: table[*, 4] = variable() {100 x 4, init=normal(0.1)}\n"
      "%item: i64[batch] = feed()\n"
      "%gradients/sum/constant: f32[] = constant() {1}\n"
      "%gradients/sum/broadcast: f32[batch, 4] = broadcast(%gradients/sum/constant) {[batch, 4]}\n"
      "%gradients/items/lookup/indexed_slices: slices[batch, 4] = indexed_slices(%item, "
      "%gradients/sum/broadcast) {padding_id=0}\n"
      "%items/coalesce: coalesced slices[batch, 4] = coalesce(%gradients/items/lookup/indexed_slices)\n"
      "%items/check_finite: coalesced slices[batch, 4] = check_finite(%items/coalesce, %items)\n"
      "%items/sgd: update = sgd(%items, %items/check_finite) {learning_rate=0.5}\n");
}

}  // namespace
}  // namespace lacuna::test
