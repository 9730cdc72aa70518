#include <algorithm>
#include <set>

#include "graph/system/threads.h"
#include "ops/embedding/top_rows.h"
#include "tests/support/simd_targets.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

/// Small whole numbers, so that float32 is exact and many scores tie.
struct Catalogue {
  Catalogue(int64_t query_count, int64_t item_count, int64_t row_width, std::mt19937& random) : width(row_width) {
    for (const int64_t n : random_ids(query_count * width, 7, random)) queries.push_back(static_cast<float>(n - 3));
    for (const int64_t n : random_ids(item_count * width, 7, random)) items.push_back(static_cast<float>(n - 3));
    for (int64_t query = 0; query < query_count; ++query) {
      for (const int64_t n : random_ids(random() % (2 * item_count), item_count + 1, random)) excluded.push_back(n - 1);
      offsets.push_back(std::ssize(excluded));
    }
  }

  /// Sorts all the scores.
  std::pair<Ints, Floats> best(int64_t k) const {
    std::pair<Ints, Floats> result;
    for (size_t query = 0; query + 1 < offsets.size(); ++query) {
      std::vector<std::pair<float, int64_t>> losses(items.size() / width);
      for (size_t i = 0; i < items.size(); ++i) {
        losses[i / width].first -= items[i] * queries[query * width + i % width];
        losses[i / width].second = static_cast<int64_t>(i / width);
      }
      for (int64_t i = offsets[query]; i < offsets[query + 1]; ++i) {
        if (excluded[i] >= 0) losses[excluded[i]] = {kInf, -1};
      }
      std::ranges::sort(losses);
      losses.resize(k, {kInf, -1});
      for (const auto& [loss, row] : losses) {
        result.first.push_back(row);
        result.second.push_back(-loss);
      }
    }
    return result;
  }

  int64_t width;
  Floats queries, items;
  Ints offsets{0}, excluded;
};

TEST(TopKOfRows, AgreesWithSortingAllTheScores) {
  std::mt19937 random(1);
  // Several blocks of queries, several parts of the items, a depth of several panels, and a k beyond the items.
  for (const auto [queries, items, width, k] : std::vector<std::array<int64_t, 4>>{
           {1, 1, 1, 1}, {400, 40, 3, 5}, {1, 9000, 64, 10}, {7, 2001, 40, 700}, {3, 257, 300, 1}, {5, 20, 2, 33}}) {
    SCOPED_TRACE(items);
    const Catalogue given(queries, items, width, random);
    const std::pair<Ints, Floats> expected = given.best(k);
    Graph graph;
    const Dense query = graph.input("query", {width}), matrix = graph.shared_input("matrix", {items, width});
    const Bags seen = graph.bags("seen");
    const Table table = graph.table("items", items, width, init::values(given.items));
    for (const TopK& top :
         {nn::top_k(query, table, k, {.exclude = seen}), nn::top_k(query, matrix, k, {.exclude = seen})}) {
      const Step step = Runtime(graph, {.threads = 3}).compile({top.indices, top.values});
      on_each_simd_target([&] {
        const Result result =
            step({{query, given.queries}, {matrix, given.items}, {seen, {given.excluded, given.offsets}}});
        EXPECT_EQ(result.tensor(top.indices).values, expected.first);
        EXPECT_EQ(result.tensor(top.values).values, expected.second);
      });
    }
  }
}

TEST(TopKOfRows, GivesEqualRowsEqualScoresWhateverTheThreadsAndTheOtherQueries) {
  constexpr int64_t kWidth = 70, kDistinct = 5, kItems = 8193, kQueries = 15;
  std::mt19937 random(2);
  const Floats queries = random_floats(kQueries * kWidth, random);
  Floats items = random_floats(kDistinct * kWidth, random);
  while (std::ssize(items) < kItems * kWidth) items.push_back(items[items.size() - kDistinct * kWidth]);
  const detail::RowView view{items.data(), kItems, kWidth, kWidth};
  const detail::Threads threads(3);
  on_each_simd_target([&] {
    Ints rows(kQueries * kItems), own_rows(kItems);
    Floats scores(rows.size()), own_scores(kItems);
    detail::top_rows({.queries = queries, .items = view, .k = kItems, .rows = rows, .scores = scores});
    const std::span first(queries.data(), kWidth);
    detail::top_rows({.queries = first, .items = view, .k = kItems, .rows = own_rows, .scores = own_scores}, &threads);
    EXPECT_EQ(own_rows, Ints(rows.begin(), rows.begin() + kItems));
    EXPECT_EQ(own_scores, Floats(scores.begin(), scores.begin() + kItems));
    EXPECT_EQ(std::set(own_scores.begin(), own_scores.end()).size(), kDistinct);
    detail::score_rows(first, view, own_rows, own_scores);
    EXPECT_EQ(own_scores, Floats(scores.begin(), scores.begin() + kItems));
  });
}

TEST(TopKOfRows, PutsNanFirstAndARowAtMinusInfinityBeforeThePadding) {
  Graph graph;
  Floats many(100, 1);
  many[40] = many[70] = kNan;
  many[50] = kInf;
  const Dense query = graph.constant({2, 1}, {1, kNan});
  const TopK few = nn::top_k(query, graph.constant({3, 1}, {-kInf, kNan, 2}), 4);
  const TopK top = nn::top_k(query, graph.constant({100, 1}, many), 4);
  const TopK none = nn::top_k(query, graph.constant({0, 1}, {}), 1);
  const Result result = Runtime(graph).compile({few.indices, few.values, top.indices, none.indices})();
  EXPECT_EQ(result.tensor(few.indices).values, (Ints{1, 2, 0, -1, 0, 1, 2, -1}));
  EXPECT_THAT(result.tensor(few.values).values, near({kNan, 2, -kInf, -kInf, kNan, kNan, kNan, -kInf}));
  EXPECT_EQ(result.tensor(top.indices).values, (Ints{40, 70, 50, 0, 0, 1, 2, 3}));
  EXPECT_EQ(result.tensor(none.indices).values, (Ints{-1, -1}));
}

TEST(TopKOfRows, TrainsOnlyTheRowsThatItFoundInATableThatLiesBesideItsState) {
  Graph graph;
  const Table items = graph.table("items", 3, 2, init::values({1, 0, 0, 1, 2, 2}));
  const Bags seen = graph.bags("seen");
  const Dense query = graph.input("query", {2});
  const TopK top = nn::top_k(query, items, 3, {.exclude = seen});
  // The padding's gradient is NaN here, and must reach nothing.
  const Dense loss = sum(square(top.values));
  const auto slope = gradients(loss, {query})[0].as<Dense>();
  const Update update = optim::Adagrad({.learning_rate = 0.5, .initial_accumulator = 0}).minimize(loss);
  Runtime runtime(graph);
  const Result result =
      runtime.compile({top.indices, slope}, update)({{query, Floats{3, -4}}, {seen, {Ints{2}, Ints{0, 1}}}});
  EXPECT_EQ(result.tensor(top.indices).values, (Ints{0, 1, -1}));
  EXPECT_THAT(result.tensor(slope).values, near({6, -8}));
  // Adagrad's first step is the learning rate, against the gradient's sign.
  EXPECT_THAT(runtime.read_rows(items).values, near({0.5, 0.5, 0.5, 0.5, 2, 2}));
}

TEST(TopKOfRows, RefusesWhatDoesNotFit) {
  Graph graph;
  const Table items = graph.table("items", 3, 2, init::zeros());
  const Bags seen = graph.bags("seen");
  const Dense query = graph.input("query", {2});
  EXPECT_ERROR(nn::top_k(query, items, 0), "top_k: k must be at least 1, not 0");
  EXPECT_ERROR(nn::top_k(graph.input("wide", {3}), items, 1), "the queries must be as wide as the items");
  EXPECT_ERROR(nn::top_k(graph.input("flat"), items, 1), "the queries must be a matrix");
  EXPECT_ERROR(nn::top_k(query, graph.shared_input("row", {2}), 1), "the items must be a table or a matrix");
  EXPECT_ERROR(nn::top_k(graph.shared_input("few", {4, 2}), items, 1, {.exclude = seen}), "one bag for each query");
  EXPECT_ERROR(evaluate(nn::top_k(query, items, 1, {.exclude = seen}).values,
                        {{query, Floats{1, 1}}, {seen, {Ints{0, 3}, Ints{0, 2}}}}),
               "top_k: id 3 at seen[0, 1] is outside table \"items\" (3 rows)");
}

}  // namespace
}  // namespace lacuna::test
