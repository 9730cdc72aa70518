#include <functional>

#include "tests/support/support.h"

namespace lacuna::test {
namespace {

/// x^3, with any rule for its gradient, or none.
struct Cube final : Op {
  using GradientRule = std::function<Dense(Dense x, Dense g)>;
  explicit Cube(GradientRule gradient_rule) : rule(std::move(gradient_rule)) {}
  std::string_view name() const override { return "cube"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    kernel.map([](float x) { return x * x * x; });
  }
  void gradient(Backward& back) const override {
    if (!rule) return Op::gradient(back);
    back.add(0, rule(back.input(0), back.output_gradient()));
  }
  GradientRule rule;
};

GradientCheck check_cube(const Cube::GradientRule& rule) {
  Graph graph;
  const Parameter x = graph.parameter("x", {3, 3}, init::uniform(0.5, 1.5));
  return check_gradients(make_node(Cube(rule), {x}), {x});
}

TEST(GradientCheck, PassesTheRightRuleAndCatchesWrongOnes) {
  EXPECT_TRUE(check_cube([](Dense x, Dense g) { return 3 * square(x) * g; }));
  const GradientCheck slightly_off = check_cube([](Dense x, Dense g) { return 3.1 * square(x) * g; });
  EXPECT_FALSE(slightly_off);
  EXPECT_THAT(slightly_off.message, HasSubstr("of \"x\": the gradient is"));
  EXPECT_FALSE(check_cube([](Dense x, Dense) { return 3 * square(x); }));
  EXPECT_FALSE(check_cube([](Dense x, Dense g) { return 3 * square(x) * transpose(g); }));
  EXPECT_FALSE(check_cube([](Dense, Dense g) { return 0 * g; }));
  EXPECT_FALSE(check_cube([](Dense x, Dense g) { return log(-x) * g; }));
}

TEST(GradientCheck, DoesNotPassWhenThereWasNothingToCheck) {
  Graph graph;
  const Parameter used = graph.parameter("used", {}, init::zeros());
  EXPECT_FALSE(check_gradients(2 * used, {graph.parameter("unused", {}, init::zeros())}));
}

TEST(GradientCheck, FindsTheFewTouchedRowsOfALargeTable) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.table("table", 100'000, 2, init::uniform(0.5, 1.5));
  const Dense wrong = make_node(Cube([](Dense x, Dense g) { return 2 * x * g; }), {lookup(table, ids)});
  EXPECT_FALSE(check_gradients(wrong, {table}, {{ids, Ints{77'777}}}, {.max_elements = 8}));
}

TEST(Gradients, OfALookupAreSlicesOfTheTouchedRows) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.table("table", 3, 1, init::values({1, 2, 3}));
  const auto slices = gradients(sum(square(lookup(table, ids))), {table}).front().as<IndexedSlices>();
  EXPECT_EQ(Runtime(graph).compile({slices})({{ids, Ints{2, 0, 2}}}).tensor(slices),
            (SlicesTensor{{2, 0, 2}, {{3, 1}, {6, 2, 6}}}));
}

TEST(Gradients, ReachIntermediateValuesAndAreZeroWhereThereIsNoPath) {
  Graph graph;
  const Dense w = graph.parameter("w", {}, init::constant(3));
  const Dense unused = graph.parameter("unused", {2}, init::constant(1));
  const Table table = graph.table("table", 3, 2, init::zeros());
  const Dense inner = w + 1;
  const Dense loss = square(inner) * w;
  const std::vector<Value> found = gradients(loss, {w, inner, loss, unused, table});
  const Result result = Runtime(graph).compile(found)();
  EXPECT_EQ(result.scalar(found[0].as<Dense>()), 40);
  EXPECT_EQ(result.scalar(found[1].as<Dense>()), 24);
  EXPECT_EQ(result.scalar(found[2].as<Dense>()), 1);
  EXPECT_EQ(result.tensor(found[3].as<Dense>()).values, (Floats{0, 0}));
  EXPECT_EQ(result.tensor(found[4].as<IndexedSlices>()), (SlicesTensor{{}, {{0, 2}, {}}}));
}

TEST(Gradients, CanBeDifferentiatedAgain) {
  Graph graph;
  const Dense w = graph.parameter("w", {}, init::constant(2));
  const auto slope = gradients(square(w) * w, {w}).front().as<Dense>();
  EXPECT_EQ(evaluate(gradients(slope, {w}).front().as<Dense>()), Floats{12});
}

TEST(Gradients, RefuseWhatTheyCannotDo) {
  Graph graph;
  const Dense x = graph.input("x");
  EXPECT_ERROR(gradients(x, {x}), "the loss must be a scalar");
  EXPECT_ERROR(gradients(sum(x), {graph.ids("ids")}), "only a Dense or a Table has a gradient");
  EXPECT_ERROR(gradients(sum(make_node(Cube(nullptr), {x})), {x}), "cube has no gradient");
  EXPECT_ERROR(gradients(sum(make_node(Cube([](Dense, Dense g) { return sum(g); }), {x})), {x}),
               "the gradient for input 0 is f32[], but x is f32[batch]");
  EXPECT_EQ(graph.input("after").name(), "after");
}

}  // namespace
}  // namespace lacuna::test
