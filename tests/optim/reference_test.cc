// Three gradients with repeated rows, applied to one table, against results from outside Lacuna.
#include "tests/support/simd_targets.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

using Trajectory = std::vector<Floats>;
constexpr bool kDense = true;
constexpr bool kSparse = false;

Floats first_table() { return {0.5, -1.0, 0.25, 0.75, -0.5, 2.0, 1.5, -0.125}; }

std::vector<std::pair<Ints, Floats>> three_gradients() {
  return {{{2, 0, 2}, {0.5, -1.0, 2.0, 0.25, 1.5, 0.5}},
          {{1}, {-0.75, 1.0}},
          {{0, 2, 0, 0}, {1.0, 1.0, -2.0, 0.5, -0.5, 0.25, 0.125, -3.0}}};
}

/// Side by side `copies` times in each row, so that full vectors and their tails all compute the same thing.
Floats widened(const Floats& pairs, int64_t copies) {
  Floats wide;
  for (size_t i = 0; i < pairs.size() * copies; ++i) wide.push_back(pairs[i / (2 * copies) * 2 + i % 2]);
  return wide;
}

void expect_trajectory(optim::Optimizer optimizer, bool as_dense_gradient, const Trajectory& expected) {
  for (const int64_t copies : {1, 11}) {
    Graph graph;
    const Ids rows = graph.ids("rows");
    const Dense values = graph.input("values", {2 * copies});
    const Table table = graph.table("table", 4, 2 * copies, init::values(widened(first_table(), copies)));
    const IndexedSlices slices = indexed_slices(rows, values);
    const Update update =
        optimizer.apply_gradients({{table, as_dense_gradient ? Value(to_dense(slices, 4)) : Value(slices)}});
    SCOPED_TRACE(to_text(graph));
    on_each_simd_target([&] {
      Runtime runtime(graph);
      const Step step = runtime.compile({}, update);
      for (const auto& [indices, gradient] : three_gradients()) {
        step({{rows, indices}, {values, widened(gradient, copies)}});
        EXPECT_THAT(runtime.read_rows(table).values,
                    near(widened(expected.at(runtime.step_count() - 1), copies), 1e-5F));
      }
    });
  }
}

// The figures are those of TensorFlow 2.19.1's tf.compat.v1.train optimizers.
TEST(Reference, TheOptimizersReproduceTensorFlow) {
  const std::vector<std::tuple<optim::Optimizer, bool, Trajectory>> cases{
      {optim::Sgd({.learning_rate = 0.1}),
       kSparse,
       {{0.3, -1.025, 0.25, 0.75, -0.7, 2.05, 1.5, -0.125},
        {0.3, -1.025, 0.325, 0.65, -0.7, 2.05, 1.5, -0.125},
        {0.2375, -0.85, 0.325, 0.65, -0.5000001, 2.0, 1.5, -0.125}}},
      {optim::Sgd({.learning_rate = 0.1}),
       kDense,
       {{0.3, -1.025, 0.25, 0.75, -0.7, 2.05, 1.5, -0.125},
        {0.3, -1.025, 0.325, 0.65, -0.7, 2.05, 1.5, -0.125},
        {0.2375, -0.85, 0.325, 0.65, -0.5, 2.0, 1.5, -0.125}}},
      {optim::Momentum({.learning_rate = 0.1, .momentum = 0.9}),
       kSparse,
       {{0.3, -1.025, 0.25, 0.75, -0.7, 2.05, 1.5, -0.125},
        {0.3, -1.025, 0.325, 0.65, -0.7, 2.05, 1.5, -0.125},
        {0.05750001, -0.8725, 0.325, 0.65, -0.68, 2.045, 1.5, -0.125}}},
      {optim::Momentum({.learning_rate = 0.1, .momentum = 0.9}),
       kDense,
       {{0.3, -1.025, 0.25, 0.75, -0.7, 2.05, 1.5, -0.125},
        {0.12, -1.0475, 0.325, 0.65, -0.88, 2.095, 1.5, -0.125},
        {-0.1045, -0.89275, 0.3925, 0.56, -0.842, 2.0855, 1.5, -0.125}}},
      {optim::Momentum({.learning_rate = 0.1, .momentum = 0.9, .nesterov = true}),
       kSparse,
       {{0.12, -1.0475, 0.25, 0.75, -0.88, 2.095, 1.5, -0.125},
        {0.12, -1.0475, 0.3925, 0.56, -0.88, 2.095, 1.5, -0.125},
        {-0.16075, -0.73525, 0.3925, 0.56, -0.662, 2.0405, 1.5, -0.125}}},
      {optim::Momentum({.learning_rate = 0.1, .momentum = 0.9, .nesterov = true}),
       kDense,
       {{0.12, -1.0475, 0.25, 0.75, -0.88, 2.095, 1.5, -0.125},
        {-0.04199998, -1.06775, 0.3925, 0.56, -1.042, 2.1355, 1.5, -0.125},
        {-0.30655, -0.753475, 0.45325, 0.479, -0.8077999, 2.07695, 1.5, -0.125}}},
      {optim::Adagrad({.learning_rate = 0.1, .initial_accumulator = 0.1}),
       kSparse,
       {{0.401227, -1.062017, 0.25, 0.75, -0.5987729, 2.084515, 1.5, -0.125},
        {0.401227, -1.062017, 0.3421443, 0.6546537, -0.5987729, 2.084515, 1.5, -0.125},
        {0.3717335, -0.9645693, 0.3421443, 0.6546537, -0.5285001, 2.019966, 1.5, -0.125}}},
      {optim::Adagrad({.learning_rate = 0.1, .initial_accumulator = 0.1}),
       kDense,
       {{0.401227, -1.062017, 0.25, 0.75, -0.5987729, 2.084515, 1.5, -0.125},
        {0.401227, -1.062017, 0.3421443, 0.6546537, -0.5987729, 2.084515, 1.5, -0.125},
        {0.3717335, -0.9645693, 0.3421443, 0.6546537, -0.5285001, 2.019966, 1.5, -0.125}}},
      {optim::Adam({.learning_rate = 0.1, .update_all_rows = true}),
       kSparse,
       {{0.4, -1.1, 0.25, 0.75, -0.6, 2.1, 1.5, -0.125},
        {0.3329944, -1.167005, 0.3244134, 0.6755866, -0.6670055, 2.167006, 1.5, -0.125},
        {0.2644897, -1.111083, 0.381935, 0.618065, -0.6584188, 2.158419, 1.5, -0.125}}},
      {optim::Adam({.learning_rate = 0.1, .update_all_rows = true}),
       kDense,
       {{0.4, -1.1, 0.25, 0.75, -0.6, 2.1, 1.5, -0.125},
        {0.3329944, -1.167005, 0.3244134, 0.6755866, -0.6670055, 2.167006, 1.5, -0.125},
        {0.2644897, -1.111083, 0.381935, 0.618065, -0.6584188, 2.158419, 1.5, -0.125}}},
      {optim::Ftrl({.learning_rate = 0.5, .initial_accumulator = 0.1, .l1 = 0.2, .l2 = 0.1}),
       kSparse,
       {{-0.02150325, -0.2223857, 0.25, 0.75, -0.8256171, 1.013234, 1.5, -0.125},
        {-0.02150325, -0.2223857, 0.4370395, 0.0, -0.8256171, 1.013234, 1.5, -0.125},
        {-0.1623255, 0.1336592, 0.4370395, 0.0, -0.4861796, 0.7273875, 1.5, -0.125}}},
      {optim::Ftrl({.learning_rate = 0.5, .initial_accumulator = 0.1, .l1 = 0.2, .l2 = 0.1}),
       kDense,
       {{-0.02150325, -0.2223857, 0.0, 0.0, -0.8256171, 1.013234, 0.0, 0.0},
        {-0.02150325, -0.2223857, 0.3008947, -0.3481867, -0.8256171, 1.013234, 0.0, 0.0},
        {-0.1623255, 0.1336592, 0.3008947, -0.3481867, -0.4861796, 0.7273875, 0.0, 0.0}}},
  };
  for (const auto& [optimizer, as_dense_gradient, expected] : cases)
    expect_trajectory(optimizer, as_dense_gradient, expected);
}

/// Applies `update(step from 1, row, its summed gradient, its two weights)` to the touched rows.
template <class RowUpdate>
Trajectory by_definition(const RowUpdate& update) {
  Trajectory trajectory;
  Floats table = first_table();
  for (const auto& [indices, values] : three_gradients()) {
    for (const auto& [row, gradient] : rows_of({indices, {{std::ssize(indices), 2}, values}})) {
      update(trajectory.size() + 1, row, gradient, &table[2 * row]);
    }
    trajectory.push_back(table);
  }
  return trajectory;
}

TEST(Reference, LazyAdamIsAdamOnTheTouchedRows) {
  std::array<double, 8> m{};
  std::array<double, 8> v{};
  const Trajectory expected = by_definition([&](size_t t, int64_t row, const Floats& g, float* w) {
    for (int64_t k = 0, at = 2 * row; k < 2; ++k, ++at) {
      m[at] = 0.8 * m[at] + 0.2 * g[k];
      v[at] = 0.9 * v[at] + 0.1 * g[k] * g[k];
      w[k] -= 0.1 * (m[at] / (1 - std::pow(0.8, t)) / (std::sqrt(v[at] / (1 - std::pow(0.9, t))) + 0.01) + 0.3 * w[k]);
    }
  });
  expect_trajectory(
      optim::LazyAdam({.learning_rate = 0.1, .beta1 = 0.8, .beta2 = 0.9, .epsilon = 0.01, .weight_decay = 0.3}),
      kSparse, expected);
}

TEST(Reference, RowWiseAdagradAccumulatesTheMeanSquareOfARow) {
  std::array<double, 4> accumulators{0.1, 0.1, 0.1, 0.1};
  const Trajectory expected = by_definition([&](size_t, int64_t row, const Floats& g, float* w) {
    accumulators[row] += (g[0] * g[0] + g[1] * g[1]) / 2;
    for (int k = 0; k < 2; ++k) w[k] -= 0.1 * g[k] / std::sqrt(accumulators[row]);
  });
  for (const bool kind : {kSparse, kDense}) {
    expect_trajectory(optim::RowWiseAdagrad({.learning_rate = 0.1, .initial_accumulator = 0.1}), kind, expected);
  }
}

}  // namespace
}  // namespace lacuna::test
