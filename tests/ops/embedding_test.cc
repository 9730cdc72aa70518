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

}  // namespace
}  // namespace lacuna::test
