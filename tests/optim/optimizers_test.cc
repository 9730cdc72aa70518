#include <algorithm>

#include "tests/support/stored.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

std::vector<optim::Optimizer> every_optimizer() {
  return {optim::Sgd(),
          optim::Momentum(),
          optim::Momentum({.nesterov = true}),
          optim::Adagrad(),
          optim::RowWiseAdagrad(),
          optim::Adam({.update_all_rows = true}),
          optim::LazyAdam(),
          optim::Ftrl()};
}

/// A table of one column that is given its gradients directly.
struct Column {
  Column(optim::Optimizer optimizer, const Floats& initial)
      : table(graph.table("table", std::ssize(initial), 1, init::values(initial))),
        step(runtime.compile({}, optimizer.apply_gradients({{table, indexed_slices(rows, values)}}))) {}

  Floats apply(const Ints& indices, const Floats& gradient) const {
    step({{rows, indices}, {values, gradient}});
    return runtime.read_rows(table).values;
  }

  /// The weights and all the optimizer's state.
  std::vector<std::byte> stored() const { return stored_bytes(runtime); }

  Graph graph;
  Ids rows = graph.ids("rows");
  Dense values = graph.input("values", {1});
  Table table;
  Runtime runtime{graph};
  Step step;
};

TEST(Optimizers, MergeRepeatedRowsBeforeANonLinearUpdate) {
  const Column column(optim::Adagrad({.learning_rate = 1, .initial_accumulator = 0}), {0, 0, 0, 0});
  EXPECT_THAT(column.apply({3, 3}, {1, 1}), near({0, 0, 0, -1}));
  const std::vector<std::byte> accumulator = stored_bytes(column.runtime, "table/adagrad/accumulator");
  ASSERT_EQ(accumulator.size(), 4 * sizeof(float));
  EXPECT_EQ(reinterpret_cast<const float*>(accumulator.data())[3], 4);
}

TEST(Optimizers, AnAccumulatorThatDecaysStopsGrowing) {
  // With a gradient of 2, the accumulator goes from 12 to 16, 18 and 19, on its way to 12 + 4 / (1 - 0.5).
  const auto check = [](const optim::Optimizer& optimizer) {
    const Column column(optimizer, {0, 0});
    float weight = 0;
    for (const float accumulator : {16.0F, 18.0F, 19.0F})
      EXPECT_THAT(column.apply({0}, {2}), near({weight -= 2 / std::sqrt(accumulator), 0}));
  };
  check(optim::Adagrad({.learning_rate = 1, .initial_accumulator = 12, .accumulator_decay = 0.5}));
  check(optim::RowWiseAdagrad({.learning_rate = 1, .initial_accumulator = 12, .accumulator_decay = 0.5}));
  check(optim::Ftrl({.learning_rate = 1, .initial_accumulator = 12, .accumulator_decay = 0.5}));
  EXPECT_ERROR(optim::Adagrad({.accumulator_decay = 1.5}), "accumulator_decay");
}

TEST(Optimizers, DecayReachesTouchedRowsOnly) {
  EXPECT_THAT(Column(optim::Sgd({.learning_rate = 0.1, .weight_decay = 0.5}), {1, 1}).apply({0}, {1}),
              near({0.85F, 1}));
  // z = 1 - (1 - 0) * 2 / 1 + 0.5 * 2 = 0.
  EXPECT_THAT(
      Column(optim::Ftrl({.learning_rate = 1, .initial_accumulator = 0, .weight_decay = 0.5}), {2, 2}).apply({0}, {1}),
      near({0, 2}));
}

TEST(Optimizers, AdamsFirstStepIsTheRateWhateverTheBetas) {
  for (const auto& [beta1, beta2] : {std::pair(0.9, 0.999), {0, 0}, {0.5, 0.1}, {0.9999, 0.999999}}) {
    EXPECT_THAT(Column(optim::LazyAdam({1, beta1, beta2, 1e-12}), {0}).apply({0}, {1}), near({-1}));
    EXPECT_THAT(Column(optim::Adam({1, beta1, beta2, 1e-12, true}), {0}).apply({0}, {1}), near({-1}));
  }
}

TEST(Optimizers, AZeroGradientWithNoHistoryMovesNothing) {
  for (const optim::Optimizer& optimizer :
       std::vector<optim::Optimizer>{optim::Adagrad({.initial_accumulator = 0, .epsilon = 0}),
                                     optim::RowWiseAdagrad({.initial_accumulator = 0, .epsilon = 0}),
                                     optim::LazyAdam({.epsilon = 0}), optim::Ftrl({.initial_accumulator = 0})}) {
    EXPECT_EQ(Column(optimizer, {0}).apply({0}, {0}), Floats{0});
  }
}

TEST(Optimizers, MomentumNeedsNoMoreMemoryAfterTenThousandSteps) {
  const Column column(optim::Momentum({.learning_rate = 1e-4, .momentum = 0.5}), {0, 0, 0});
  column.apply({0, 2}, {1, -1});
  const auto memory = [&] { return std::pair(column.step.planned_bytes(), column.stored().size()); };
  const auto after_first = memory();
  for (int i = 2; i < 10'000; ++i) column.apply({0, 2}, {1, -1});
  EXPECT_THAT(column.apply({0, 2}, {1, -1}), near({-1.9998F, 0, 1.9998F}, 1e-3F));
  EXPECT_EQ(memory(), after_first);
}

TEST(Optimizers, ARefusedStepWritesNothing) {
  for (const optim::Optimizer& optimizer : every_optimizer()) {
    const Column column(optimizer, Floats(10, 1));
    column.apply({1}, {1});
    const std::vector<std::byte> before = column.stored();
    EXPECT_THAT(error_of([&] {
                  column.apply({1, 10}, {1, 1});
                }),
                AllOf(HasSubstr("id 10 "), HasSubstr("table \"table\" (10 rows)")));
    EXPECT_ERROR(column.apply({1, -1}, {1, 1}), "id -1 ");
    EXPECT_THROW(column.apply({1, 2}, {1, kNan}), NonFiniteError);
    EXPECT_THROW(column.apply({2, 2}, {3e38F, 3e38F}), NonFiniteError);
    EXPECT_EQ(column.stored(), before);
    EXPECT_EQ(column.runtime.step_count(), 1);
  }
}

TEST(Optimizers, ABadIdInALookupLeavesEveryOtherVariableAlone) {
  for (optim::Optimizer& optimizer : every_optimizer()) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Parameter w = graph.parameter("w", {}, init::constant(1));
    const Dense loss = square(w) + sum(square(lookup(graph.table("items", 10, 2, init::zeros()), ids)));
    Runtime runtime(graph);
    EXPECT_ERROR(runtime.compile({}, optimizer.minimize(loss))({{ids, Ints{10}}}),
                 "id 10 at ids[0] is outside table \"items\" (10 rows)");
    EXPECT_EQ(runtime.read(w).values, Floats{1});
  }
}

TEST(Optimizers, AFiniteGradientThatWouldOverflowIsRefusedToo) {
  EXPECT_THROW(Column(optim::Adagrad(), {0}).apply({0}, {1e20F}), NonFiniteError);
  EXPECT_THROW(Column(optim::Sgd({.learning_rate = 1e30}), {0}).apply({0}, {1e10F}), NonFiniteError);
}

TEST(Optimizers, UpdateALargeDenseParameterAsTheyDoItsRows) {
  std::mt19937 random(3);
  constexpr int64_t kRows = 900;
  const Floats gradient = random_floats(kRows * 37, random);
  for (optim::Optimizer& optimizer : every_optimizer()) {
    Graph graph;
    const Dense values = graph.constant({kRows, 37}, gradient);
    const Parameter matrix = graph.parameter("matrix", {kRows, 37}, init::constant(1));
    const Table table = graph.table("table", kRows, 37, init::constant(1));
    Runtime runtime(graph);
    const Step step = runtime.compile(
        {}, optimizer.apply_gradients({{matrix, values}, {table, indexed_slices(positions(values, 0), values)}}));
    step();
    step();
    EXPECT_TRUE(runtime.read(matrix) == runtime.read_rows(table));
    EXPECT_NE(runtime.read(matrix).values.back(), 1);
  }
}

TEST(Clipping, MergesRepeatedRowsFirst) {
  const Column column(optim::Sgd({.learning_rate = 1, .clip_norm = 1}), {0});
  EXPECT_THAT(column.apply({0, 0}, {3, 4}), near({-1}));
  EXPECT_THAT(column.apply({0}, {0.5}), near({-1.5}));
  EXPECT_THAT(column.apply({0}, {1e30F}), near({-2.5}));
  const Dense norm = optim::global_norm({{column.table, indexed_slices(column.rows, column.values)}});
  EXPECT_EQ(evaluate(norm, {{column.rows, Ints{0, 0}}, {column.values, Floats{3, 4}}}), Floats{7});
}

TEST(Clipping, SpansVariablesAndNamesTheOneThatIsNonFinite) {
  Graph graph;
  const Parameter a = graph.parameter("a", {}, init::zeros());
  const Parameter b = graph.parameter("b", {}, init::zeros());
  const Dense x = graph.shared_input("x");
  Runtime runtime(graph);
  const Step step = runtime.compile({}, optim::Sgd({.learning_rate = 1, .clip_norm = 1}).minimize(3 * a + x * b));
  step({{x, Floats{4}}});
  EXPECT_ERROR(step({{x, Floats{kInf}}}), "step 2: the gradient of \"b\" is non-finite");
  EXPECT_THAT(runtime.read(a).values, near({-0.6F}));
  EXPECT_THAT(runtime.read(b).values, near({-0.8F}));
}

class TwoVariables : public testing::Test {
 protected:
  Floats weights() const { return {runtime.read(w).values[0], runtime.read_rows(table).values[0]}; }

  Graph graph;
  Ids id = graph.ids("id");
  Parameter w = graph.parameter("w", {}, init::constant(2));
  Table table = graph.table("table", 1, 1, init::constant(3));
  Table frozen = graph.table("frozen", 1, 1, init::values({5}), {.trainable = false});
  Dense loss = sum(w * lookup(table, id) * lookup(frozen, id));
  Runtime runtime{graph};
  Ints zero{0};
};

TEST_F(TwoVariables, MinimizeLeavesFrozenAndUnusedVariablesAlone) {
  const Parameter unused = graph.parameter("unused", {}, init::constant(1));
  runtime.compile({}, optim::Sgd({.learning_rate = 0.1, .weight_decay = 1}).minimize(loss))({{id, zero}});
  EXPECT_THAT(weights(), near({2 - 1.5F - 0.2F, 3 - 1 - 0.3F}));
  EXPECT_EQ(runtime.read_rows(frozen).values, Floats{5});
  EXPECT_EQ(runtime.read(unused).values, Floats{1});
}

TEST_F(TwoVariables, EachMayHaveItsOwnOptimizerAndBothSeeTheOldWeights) {
  const Update both{optim::Sgd({.learning_rate = 0.1}).minimize(loss, {w}),
                    optim::LazyAdam({.learning_rate = 0.5}).minimize(loss, {table})};
  runtime.compile({}, both)({{id, zero}});
  EXPECT_THAT(weights(), near({0.5, 2.5}));
}

TEST_F(TwoVariables, GradientsCanBeChangedBetweenComputeAndApply) {
  optim::Sgd optimizer({.learning_rate = 0.1});
  std::vector<optim::Gradient> found = optimizer.compute_gradients(loss);
  found.at(1).value = scale(found.at(1).value.as<IndexedSlices>(), -2);
  runtime.compile({}, optimizer.apply_gradients(found))({{id, zero}});
  EXPECT_THAT(weights(), near({0.5, 5}));
}

TEST_F(TwoVariables, AGradientThatIsItselfAVariableIsReadBeforeAnyWrite) {
  const Update swap = optim::Sgd({.learning_rate = 1})
                          .apply_gradients({{w, reshape(as_dense(table), {})}, {table, reshape(w, {1, 1})}});
  runtime.compile({}, swap)();
  EXPECT_EQ(weights(), (Floats{-1, 1}));
}

TEST_F(TwoVariables, AnOptimizerKeepsOneStateForAVariableAndAnotherKeepsItsOwn) {
  optim::Momentum first({.learning_rate = 1, .momentum = 0.5});
  runtime.compile({}, first.minimize(w))();
  runtime.compile({}, first.minimize(w))();
  EXPECT_EQ(weights()[0], 2 - 1 - 1.5);
  runtime.compile({}, optim::Momentum({.learning_rate = 1, .momentum = 0.5}).minimize(w))();
  EXPECT_EQ(weights()[0], -1.5);
}

TEST_F(TwoVariables, MistakesAreRefusedWithTheirCause) {
  optim::Sgd sgd;
  EXPECT_ERROR(optim::Adam().minimize(loss), "use LazyAdam");
  EXPECT_ERROR(sgd.minimize(loss, {frozen}), "this variable is frozen");
  EXPECT_ERROR(sgd.minimize(loss, {w, w}), "listed twice");
  EXPECT_ERROR(sgd.minimize(loss, {loss}), "only a Parameter or a Table");
  EXPECT_ERROR(sgd.minimize(square(w), {table, w}), "the loss does not depend on \"table\"");
  EXPECT_ERROR(sgd.minimize(stop_gradient(loss)), "depends on no trainable");
  EXPECT_ERROR(sgd.apply_gradients({{table, w}}), "the gradient does not fit its variable");
  EXPECT_ERROR(runtime.compile({}, {sgd.minimize(loss), sgd.minimize(loss, {w})}), "\"w\" would be updated twice");
  EXPECT_ERROR(optim::Sgd({.learning_rate = -1}), "learning_rate must be");
  EXPECT_ERROR(optim::Adam({.beta2 = 1}), "adam: beta2 must be at least 0 and below 1");
  EXPECT_ERROR(optim::Ftrl({.clip_norm = 0}), "clip_norm must be");
}

TEST(Schedules, FollowTheirFormulas) {
  EXPECT_DOUBLE_EQ(optim::exponential_decay(1, 0.25, 10)(5), 0.5);
  EXPECT_DOUBLE_EQ(optim::linear_decay(1, 0.5, 10)(4), 0.8);
  EXPECT_DOUBLE_EQ(optim::linear_decay(1, 0.5, 10)(99), 0.5);
  EXPECT_DOUBLE_EQ(optim::cosine_decay(1, 0, 3)(1), 0.75);
  EXPECT_DOUBLE_EQ(optim::cosine_decay(1, 0, 3)(7), 0);
  EXPECT_ERROR(optim::cosine_decay(1, 0, 0), "steps must be at least 1");
}

TEST(Schedules, ARateThatDecaysToZeroLeavesEveryOptimizerAtTheOptimum) {
  const optim::Schedule rate = optim::cosine_decay(0.5, 0, 1000);
  for (optim::Optimizer& optimizer :
       std::vector<optim::Optimizer>{optim::Sgd({rate}), optim::Momentum({rate}), optim::Adagrad({rate}),
                                     optim::Adam({rate}), optim::Ftrl({rate})}) {
    Graph graph;
    const Parameter w = graph.parameter("w", {}, init::zeros());
    Runtime runtime(graph);
    const Step step = runtime.compile({}, optimizer.minimize(logistic_loss(w, graph.constant(0.9))));
    while (runtime.step_count() <= 1000) step();
    EXPECT_THAT(runtime.read(w).values, near({std::log(9.0F)}, 1e-2F));
  }
}

TEST(Schedules, SetTheRateOfEachStep) {
  const Column column(optim::Sgd({.learning_rate = optim::warmup(2, optim::linear_decay(4, 0, 2))}), {0});
  for (const float expected : {-2.0F, -6.0F, -10.0F, -12.0F, -12.0F})
    EXPECT_EQ(column.apply({0}, {1}), Floats{expected});

  const Column faulty(optim::Sgd({.learning_rate = {"mine", [](int64_t) { return -1.0; }}}), {7});
  EXPECT_ERROR(faulty.apply({0}, {1}), "the schedule mine gives a learning rate of -1");
  EXPECT_EQ(faulty.runtime.read_rows(faulty.table).values, Floats{7});
}

TEST(Optimizers, AdamAddsEpsilonAfterCorrectingTheSecondMoment) {
  Graph graph;
  const Parameter w = graph.parameter("w", {}, init::zeros());
  Runtime runtime(graph);
  runtime.compile({}, optim::Adam({.learning_rate = 0.1}).minimize(1e-7 * w))();
  // -0.1 g / (g + 1e-8). TensorFlow adds it before the correction, and gives -0.024.
  EXPECT_THAT(runtime.read(w).values, near({-0.1F / 1.1F}));
}

}  // namespace
}  // namespace lacuna::test
