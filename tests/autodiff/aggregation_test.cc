#include <algorithm>
#include <set>

#include "graph/node.h"
#include "tests/support/random_model.h"

namespace lacuna::test {
namespace {

/// A table that is used `dense_terms` times whole and `sparse_terms` times through a lookup, each with its own factor.
struct ManyUses {
  ManyUses(int dense_terms, int sparse_terms, AggregationMethod method)
      : table(graph.table("table", 3, 1, init::zeros())) {
    std::vector<Dense> losses;
    for (int i = 1; i <= dense_terms + sparse_terms; ++i) {
      const Dense factor = graph.parameter("factor" + std::to_string(i), {}, init::constant(i));
      losses.push_back(sum(i <= dense_terms ? as_dense(table) : lookup(table, ids)) * factor);
    }
    gradient = gradients(add_n(losses), {table}, method).front();
  }

  /// The depth of the tree of sums that ends at `id`, and the number of its nodes.
  std::pair<int, int> tree(detail::NodeId id) const {
    const detail::Node& node = detail::Access::nodes(graph)[id];
    if (!node.name.starts_with("gradients/table/") || node.name.starts_with("gradients/table/lookup")) return {0, 0};
    std::pair<int, int> result{1, 1};
    for (const detail::NodeId input : node.inputs) {
      const std::pair<int, int> below = tree(input);
      result = {std::max(result.first, below.first + 1), result.second + below.second};
    }
    return result;
  }
  std::pair<int, int> tree() const { return tree(detail::Access::id(gradient)); }

  Graph graph;
  Ids ids = graph.ids("ids");
  Table table;
  Value gradient;
};

TEST(Aggregation, EachMethodBuildsItsOwnGraphForDenseSparseAndMixedTerms) {
  for (const int dense_terms : {64, 0, 20}) {
    SCOPED_TRACE(dense_terms);
    EXPECT_EQ(ManyUses(dense_terms, 64 - dense_terms, AggregationMethod::ADD_N).tree(), std::pair(1, 1));
    EXPECT_EQ(ManyUses(dense_terms, 64 - dense_terms, AggregationMethod::TREE).tree(), std::pair(6, 63));
    EXPECT_EQ(ManyUses(dense_terms, 64 - dense_terms, AggregationMethod::EXPERIMENTAL_TREE).tree(), std::pair(63, 63));
  }
  EXPECT_EQ(ManyUses(5, 0, AggregationMethod::TREE).tree(), std::pair(3, 4));
}

TEST(Aggregation, EachMethodGivesTheSumAndKeepsSparseTermsSparse) {
  const Ints ids{2, 0, 2};
  for (const AggregationMethod method : kMethods) {
    EXPECT_EQ(evaluate(ManyUses(5, 0, method).gradient.as<Dense>()), (Floats{15, 15, 15}));
    const ManyUses mixed(2, 3, method);
    EXPECT_EQ(evaluate(mixed.gradient.as<Dense>(), {{mixed.ids, ids}}), (Floats{3 + 12, 3, 3 + 24}));
    const ManyUses sparse(0, 5, method);
    const auto slices = sparse.gradient.as<IndexedSlices>();
    const SlicesTensor result = Runtime(sparse.graph).compile({slices})({{sparse.ids, ids}}).tensor(slices);
    EXPECT_EQ(result.indices.size(), 2);
    EXPECT_EQ(rows_of(result), (Rows{{0, {15}}, {2, {30}}}));
  }
}

TEST(Aggregation, TiedWeightsScatterTheSparseTermIntoTheDenseOne) {
  for (const AggregationMethod method : kMethods) {
    const ManyUses tied(1, 1, method);
    EXPECT_EQ(to_string(tied.gradient.type()), "f32[3, 1]");
    EXPECT_EQ(evaluate(tied.gradient.as<Dense>(), {{tied.ids, Ints{1}}}), (Floats{1, 3, 1}));
  }
}

TEST(Aggregation, TheRunningSumKeepsAFewTermsAliveWhateverTheirNumber) {
  constexpr int64_t kRows = 1 << 19;
  const auto terms_alive = [](int terms, AggregationMethod method) {
    Graph graph;
    const Parameter weights = graph.parameter("weights", {kRows}, init::constant(1));
    std::vector<Dense> losses;
    for (int i = 1; i <= terms; ++i) losses.push_back(sum(square(weights)) * i);
    const Step step = Runtime(graph).compile(gradients(add_n(losses), {weights}, method));
    step();
    return step.planned_bytes() / (kRows * 4);
  };
  EXPECT_GE(terms_alive(16, AggregationMethod::ADD_N), 16);
  EXPECT_LE(terms_alive(16, AggregationMethod::EXPERIMENTAL_TREE), 3);
  EXPECT_LE(terms_alive(64, AggregationMethod::EXPERIMENTAL_TREE), 3);
  EXPECT_LE(terms_alive(64, AggregationMethod::DEFAULT), 3);
}

TEST(Aggregation, TheRunningSumTakesTheTermThatIsReadyLastLast) {
  // The reverse sweep meets the last use first, though here its term is the slowest to compute.
  Graph graph;
  const Dense w = graph.parameter("w", {}, init::zeros());
  const Dense quick = exp(w) + sigmoid(w);
  const Dense slow = tanh(w);
  const Dense loss = quick + tanh(tanh(tanh(slow)));
  const Value gradient = gradients(loss, {w}, AggregationMethod::EXPERIMENTAL_TREE).front();
  const detail::NodeId last = detail::Access::node(gradient).inputs.back();
  EXPECT_THAT(detail::Access::nodes(graph)[last].name, testing::StartsWith("gradients/" + slow.name() + "/"));
}

TEST(Aggregation, TheMethodsAgreeToRoundingOnRandomGraphs) {
  for (uint32_t seed = 100; seed < 130; ++seed) {
    const RandomModel model(seed);
    std::vector<Dense> flat;
    for (const AggregationMethod method : kMethods) {
      std::vector<Dense> parts;
      for (const Value& gradient : gradients(model.loss, model.graph.variables(), method)) {
        parts.push_back(reshape(
            gradient.is<Dense>() ? gradient.as<Dense>() : to_dense(gradient.as<IndexedSlices>(), RandomModel::kRows),
            {-1}));
      }
      flat.push_back(concat(parts, 0));
    }
    const Result result = Runtime(model.graph).compile({flat.begin(), flat.end()}, {})(model.feeds);
    const Floats& expected = result.tensor(flat[0]).values;
    const float scale = std::max(std::ranges::max(expected), -std::ranges::min(expected));
    ASSERT_GT(scale, 0);
    for (const Dense& other : flat)
      EXPECT_THAT(result.tensor(other).values, near(expected, 1e-5F * scale)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace lacuna::test
