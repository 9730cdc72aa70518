#include <deque>

#include "graph/runtime/frame.h"
#include "tests/support/simd_targets.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

Rows gradient_rows(const Dense& loss, const Table& table, const std::vector<Feed>& feeds) {
  const auto slices = gradients(loss, {table}).front().as<IndexedSlices>();
  return rows_of(Runtime(loss.graph()).compile({slices})(feeds).tensor(slices));
}

TEST(Lookup, TakesIdsOfAnyShape) {
  Graph graph;
  const Ids ids = graph.ids("ids", {2, 1});
  const Ids one = graph.shared_ids("one");
  const Table table = graph.table("table", 3, 2, init::values({1, 2, 3, 4, 5, 6}));
  const Dense rows = lookup(table, ids);
  EXPECT_EQ(to_string(rows.type()), "f32[batch, 2, 1, 2]");
  const Ints data{2, 0, 1, 2};
  EXPECT_EQ(evaluate(rows, {{ids, data}}), (Floats{5, 6, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(evaluate(rows, {{ids, Ints{}}}), Floats{});
  EXPECT_EQ(evaluate(lookup(table, one), {{one, Ints{1}}}), (Floats{3, 4}));
  EXPECT_TRUE(check_gradients(rows, {table}, {{ids, data}}));
}

TEST(Lookup, PaddingReadsZerosAndGetsNoGradient) {
  for (const int64_t padding : {0, -1}) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Table table = graph.table("table", 3, 1, init::values({1, 2, 3}));
    const Dense rows = lookup(table, ids, {.padding_id = padding});
    const Ints data{padding, 2, padding};
    EXPECT_EQ(evaluate(rows, {{ids, data}}), (Floats{0, 3, 0}));
    EXPECT_EQ(gradient_rows(sum(rows), table, {{ids, data}}), (Rows{{2, {1}}}));

    Runtime runtime(graph);
    runtime.compile({}, optim::Momentum({.weight_decay = 0.5}).minimize(sum(rows)))({{ids, Ints{padding, padding}}});
    EXPECT_EQ(runtime.read_rows(table).values, (Floats{1, 2, 3}));
  }
}

TEST(Lookup, NamesTheIdThatIsOutsideTheTable) {
  Graph graph;
  const Ids user = graph.ids("user", {2});
  const Dense rows = lookup(graph.table("users", 943, 4, init::zeros()), user);
  EXPECT_ERROR(evaluate(rows, {{user, Ints{0, 1, 2, 943}}}),
               "lookup: id 943 at user[1, 1] is outside table \"users\" (943 rows); are the ids 1-based?");
}

TEST(BagLookup, SumsTheSquaresOfWeightedRows) {
  Graph graph;
  const Bags bags = graph.bags("bags", {.weighted = true});
  const Table table = graph.table("table", 2, 2, init::values({1, 2, 3, -4}));
  const Dense squares = bag_lookup(table, bags, {Combiner::SUM_OF_SQUARES, -1});
  const Ints ids{0, 1, -1, 1};
  const Ints offsets{0, 3, 3, 4};
  const Floats weights{2, 1, 9, -0.5};
  EXPECT_EQ(evaluate(squares, {{bags, {ids, offsets, weights}}}), (Floats{4 + 9, 16 + 16, 0, 0, 2.25, 4}));
  EXPECT_TRUE(check_gradients(squares, {table}, {{bags, {ids, offsets, weights}}}));
}

TEST(BagLookup, EmptyBagsGiveZeros) {
  Graph graph;
  const Bags bags = graph.bags("bags");
  const Table table = graph.table("table", 3, 1, init::values({1, 2, 3}));
  const Dense means = bag_lookup(table, bags, {.combiner = Combiner::MEAN});
  EXPECT_EQ(evaluate(means, {{bags, {Ints{0, 2, 1}, Ints{0, 2, 2, 3, 3}}}}), (Floats{2, 0, 2, 0}));
  EXPECT_EQ(evaluate(means, {{bags, {Ints{}, Ints{0}}}}), Floats{});
  EXPECT_EQ(gradient_rows(sum(means), table, {{bags, {Ints{}, Ints{0}}}}), Rows{});
  EXPECT_ERROR(evaluate(means, {{bags, {Ints{0, 2, 7}, Ints{0, 1, 1, 3}}}}),
               "id 7 at bags[2, 1] is outside table \"table\"");
}

TEST(BagLookup, MatchesItsDefinitionForEachCombinerWithWeightsAndPadding) {
  constexpr int64_t kRows = 9;
  constexpr int64_t kWidth = 21;
  constexpr int64_t kPadding = 4;
  std::mt19937 random(2);
  Ints offsets{0};
  while (offsets.size() <= 300) offsets.push_back(offsets.back() + static_cast<int64_t>(random() % 6));
  const Ints ids = random_ids(offsets.back(), kRows, random);
  const Floats values = random_floats(kRows * kWidth, random);
  Floats weights = random_floats(ids.size(), random);
  for (float& weight : weights) weight += 1.5F;

  for (const Combiner combiner : {Combiner::SUM, Combiner::MEAN, Combiner::SQRT_N}) {
    for (const bool weighted : {false, true}) {
      Floats expected;
      for (size_t element = 0; element < (offsets.size() - 1) * kWidth; ++element) {
        std::array<double, 3> sums{};
        for (int64_t i = offsets[element / kWidth]; i < offsets[element / kWidth + 1]; ++i) {
          const double weight = ids[i] == kPadding ? 0 : weighted ? weights[i] : 1;
          sums = {sums[0] + weight * values[ids[i] * kWidth + element % kWidth], sums[1] + weight,
                  sums[2] + weight * weight};
        }
        const double divisor = combiner == Combiner::SUM    ? 1
                               : combiner == Combiner::MEAN ? sums[1]
                                                            : std::sqrt(sums[2]);
        expected.push_back(divisor == 0 ? 0 : static_cast<float>(sums[0] / divisor));
      }
      Graph graph;
      const Bags bags = graph.bags("bags", {.weighted = weighted});
      const Table table = graph.table("table", kRows, kWidth, init::values(values));
      const Dense pooled = bag_lookup(table, bags, {combiner, kPadding});
      const std::vector<Feed> feeds{{bags, {ids, offsets, std::span(weights).first(weighted ? weights.size() : 0)}}};
      EXPECT_THAT(evaluate(pooled, feeds), near(expected));
      const GradientCheck check = check_gradients(pooled, {table}, feeds, {.max_elements = 20});
      EXPECT_TRUE(check) << check.message;
      EXPECT_FALSE(gradient_rows(sum(pooled), table, feeds).contains(kPadding));
    }
  }
}

TEST(Slices, CoalesceKeepsEachRowOnceEvenIfItsSumIsZero) {
  Graph graph;
  const Ids rows = graph.ids("rows");
  const Dense values = graph.input("values", {1});
  const IndexedSlices merged = coalesce(indexed_slices(rows, values));
  EXPECT_TRUE(merged.type().coalesced);
  const SlicesTensor result =
      Runtime(graph)
          .compile({merged})({{rows, Ints{7, 1LL << 40, 7, 3, 3}}, {values, Floats{1, 2, 4, 5, -5}}})
          .tensor(merged);
  EXPECT_EQ(result.indices.size(), 3);
  EXPECT_EQ(rows_of(result), (Rows{{3, {0}}, {7, {5}}, {1LL << 40, {2}}}));
}

TEST(Slices, ToDenseRefusesARowThatItDoesNotHave) {
  Graph graph;
  const Ids rows = graph.ids("rows");
  const Dense values = graph.input("values", {1});
  EXPECT_ERROR(evaluate(to_dense(indexed_slices(rows, values), 3), {{rows, Ints{5}}, {values, Floats{1}}}), "id 5");
}

TEST(LastIds, KeepsTheEndOfALongBagAndPadsAShortOne) {
  Graph graph;
  const Bags bags = graph.bags("bags");
  const Ids padded = last_ids(bags, 3);
  const Ints ids{1, 2, 3, 4, 5, 6, 7, 8}, offsets{0, 4, 4, 5, 8};
  Runtime runtime(graph);
  EXPECT_EQ(runtime.compile({padded})({{bags, {ids, offsets}}}).tensor(padded),
            (Tensor<int64_t>{{4, 3}, {2, 3, 4, -1, -1, -1, 5, -1, -1, 6, 7, 8}}));
  const Dense rows = lookup(graph.table("table", 9, 2, init::zeros()), padded);
  EXPECT_ERROR(runtime.compile({rows})({{bags, {ids, offsets}}}), "if it is padding, set padding_id");
}

TEST(Unstack, GivesEachPositionOfIdsOrValuesWithoutTheAxis) {
  Graph graph;
  const Ids ids = graph.ids("ids", {3});
  const Dense x = graph.input("x", {2, 2});
  const Ids middle = unstack(ids, 1)[1], last_two = slice(ids, 1, -2, 2);
  const Dense second = unstack(x, -1)[1];
  const Result result = Runtime(graph).compile({middle, last_two, second})(
      {{ids, Ints{1, 2, 3, 4, 5, 6}}, {x, Floats{1, 2, 3, 4, 5, 6, 7, 8}}});
  EXPECT_EQ(result.tensor(middle), (Tensor<int64_t>{{2}, {2, 5}}));
  EXPECT_EQ(result.tensor(last_two), (Tensor<int64_t>{{2, 2}, {2, 3, 5, 6}}));
  EXPECT_EQ(result.tensor(second), (Tensor<float>{{2, 2}, {2, 4, 6, 8}}));
  EXPECT_ERROR(unstack(x, 0), "unstack: axis 0 must have a constant length");
}

/// Runs one node's kernel without a Runtime, so that a test can choose how the tables are laid out.
class NodeRunner {
 public:
  /// What the gaps between a table's rows hold.
  static constexpr float kGap = -777;

  explicit NodeRunner(const Value& value) : value_(value) {}

  /// Adds the node's next input. The caller sets the slot's data.
  detail::Slot& add_input(Ints shape) {
    const detail::NodeId id = detail::Access::node(value_).inputs.at(inputs_.size());
    detail::Slot& slot = slots_.emplace_back(detail::Slot{.node = &detail::Access::nodes(value_.graph())[id]});
    slot.set_shape(shapes_.emplace_back(std::move(shape)));
    inputs_.push_back(&slot);
    return slot;
  }

  /// Adds a table as the next input, with `gap` floats after each row. As in the store, its `floats` are null.
  detail::RowView add_table(const Floats& values, int64_t width, int64_t gap) {
    const int64_t rows = std::ssize(values) / width;
    const detail::RowView view{tables_.emplace_back(rows * (width + gap), kGap).data(), rows, width, width + gap};
    for (int64_t row = 0; row < rows; ++row) std::copy_n(&values[row * width], width, view.row(row));
    return add_input({rows, width}).stored = view;
  }

  Floats run(const Ints& output_shape) const {
    detail::Slot output{.node = &detail::Access::node(value_)};
    output.set_shape(output_shape);
    Floats values(output.size);
    output.floats = values.data();
    const detail::Environment environment;
    detail::run_node({.inputs = inputs_, .output = &output, .environment = &environment});
    return values;
  }

 private:
  Value value_;
  std::deque<Ints> shapes_;
  std::deque<Floats> tables_;
  std::deque<detail::Slot> slots_;
  std::vector<const detail::Slot*> inputs_;
};

/// The test's table has 4 rows. Each width takes another path through the kernels.
class RowsWithGaps : public testing::TestWithParam<int64_t> {
 protected:
  /// A matrix of the table's width, whose elements are `element(row, column)`.
  template <class Element>
  Floats matrix(int64_t rows, const Element& element) const {
    Floats values(rows * width);
    for (int64_t i = 0; i < rows * width; ++i) values[i] = static_cast<float>(element(i / width, i % width));
    return values;
  }

  static double weight(int64_t row, int64_t column) { return static_cast<double>(100 * row + column); }

  /// Expects the view's rows to hold `element(row, column)`, and its gaps to be untouched.
  template <class Element>
  static void expect_rows(const detail::RowView& view, const Element& element) {
    for (int64_t row = 0; row < view.rows; ++row) {
      Floats expected(view.stride, NodeRunner::kGap);
      for (int64_t column = 0; column < view.width; ++column)
        expected[column] = static_cast<float>(element(row, column));
      EXPECT_THAT(Floats(view.row(row), view.row(row + 1)), near(expected, 1e-4F)) << "in row " << row;
    }
  }

  int64_t width = GetParam();
  Graph graph;
  Table table = graph.table("table", 4, width, init::zeros());
};

INSTANTIATE_TEST_SUITE_P(Widths, RowsWithGaps, testing::Values(1, 5, 37));

TEST_P(RowsWithGaps, AreGathered) {
  Ints ids{3, 0, 3, 1};
  NodeRunner runner(lookup(table, graph.ids("ids")));
  runner.add_table(matrix(4, weight), width, 3);
  runner.add_input({4}).ints = ids.data();
  const Floats expected = matrix(4, [&](int64_t i, int64_t column) { return weight(ids[i], column); });
  on_each_simd_target([&] { EXPECT_EQ(runner.run({4, width}), expected); });
}

TEST_P(RowsWithGaps, AreSummedInBags) {
  Ints ids{3, 1, 2, 3};
  const Ints offsets{0, 2, 4};
  const Bags bags = graph.bags("bags");
  for (const Combiner combiner : {Combiner::SUM, Combiner::SUM_OF_SQUARES}) {
    NodeRunner runner(bag_lookup(table, bags, {combiner}));
    runner.add_table(matrix(4, weight), width, 3);
    detail::Slot& fed = runner.add_input({2, 4});
    fed.ints = ids.data();
    fed.offsets = offsets.data();
    const int power = combiner == Combiner::SUM ? 1 : 2;
    const Floats expected = matrix(2, [&](int64_t bag, int64_t column) {
      return std::pow(weight(ids[2 * bag], column), power) + std::pow(weight(ids[2 * bag + 1], column), power);
    });
    on_each_simd_target([&] { EXPECT_EQ(runner.run({2, width}), expected); });
  }
}

TEST_P(RowsWithGaps, AreUpdatedWithTheirStateBySparseAndDenseGradients) {
  const IndexedSlices slices = indexed_slices(graph.ids("ids"), graph.input("values", {width}));
  for (const bool is_row_wise : {false, true}) {
    for (const bool is_sparse : {false, true}) {
      optim::Optimizer optimizer = optim::Adagrad({.learning_rate = 5});
      if (is_row_wise) optimizer = optim::RowWiseAdagrad({.learning_rate = 5});
      const Update update = optimizer.apply_gradients({{table, is_sparse ? Value(slices) : to_dense(slices, 4)}});
      // Rows 1 and 3 get a gradient of 3. Their accumulators go from 16 to 25, and their weights fall by 5 * 3 / 5.
      Ints ids{3, 1};
      Floats gradient = is_sparse ? Floats(2 * width, 3) : matrix(4, [](int64_t row, int64_t) { return row % 2 * 3; });
      on_each_simd_target([&] {
        NodeRunner runner(detail::Access::writes(update).front());
        const detail::RowView weights = runner.add_table(matrix(4, weight), width, 3);
        detail::Slot& fed = runner.add_input({std::ssize(gradient) / width, width});
        fed.floats = gradient.data();
        fed.ints = ids.data();
        fed.row_count = 2;
        const int64_t state_width = is_row_wise ? 1 : width;
        const detail::RowView accumulators = runner.add_table(Floats(4 * state_width, 16), state_width, 2);
        runner.run({});
        expect_rows(weights, [](int64_t row, int64_t column) { return weight(row, column) - (row % 2 == 1 ? 3 : 0); });
        expect_rows(accumulators, [](int64_t row, int64_t) { return row % 2 == 1 ? 25 : 16; });
      });
    }
  }
}

}  // namespace
}  // namespace lacuna::test
