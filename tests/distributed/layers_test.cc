// Sequences, in-batch negatives and the layers on several ranks.
#include "tests/distributed/models.h"
#include "tests/ops/layer_cases.h"

namespace lacuna::test {
namespace {

/// The losses of three steps, the weights, and the last output if `fetches_output`.
Floats train(const LayerCase& layer, const std::optional<Strategy>& strategy, bool fetches_output) {
  const LayerInstance instance(layer);
  const Graph& graph = instance.inputs.graph;
  Runtime runtime(graph, {.threads = 1});
  if (strategy) runtime.use(*strategy);
  const Dense fetched = fetches_output ? instance.output : instance.loss;
  const Step step =
      runtime.compile({instance.loss, fetched}, optim::Sgd({.learning_rate = 1e-3}).minimize(instance.loss));
  write_formulas(runtime, graph);
  Floats seen;
  for (const Ints& lengths : {Ints{2}, LayerBatch::few_lengths(), LayerBatch::many_lengths()}) {
    const Result result = step(LayerBatch(lengths).feeds(graph));
    seen.push_back(result.scalar(instance.loss));
    std::ranges::copy(result.tensor(fetched).values, std::back_inserter(seen));
  }
  std::ranges::copy(all_weights(runtime, graph), std::back_inserter(seen));
  return seen;
}

class EveryLayerOnRanks : public testing::TestWithParam<LayerCase> {};

TEST_P(EveryLayerOnRanks, EqualsOneProcess) {
  const Floats alone = train(GetParam(), std::nullopt, true), sums = train(GetParam(), std::nullopt, false);
  on_ranks(3, [&](const World& world) {
    expect_close(train(GetParam(), distributed::allreduce(world), true), alone, 1e-4);
  });
  on_ranks(2, [&](const World& world) {
    expect_close(train(GetParam(), distributed::sharded(world, {.min_bytes = 0}), true), alone, 1e-4);
  });
  on_ranks(4, [&](const World& world) {
    const Floats coded = train(GetParam(), distributed::coded(world, {.stragglers = 1}), false);
    if (world.rank() == 0) expect_close(coded, sums, 1e-4);
  });
}

INSTANTIATE_TEST_SUITE_P(Layers, EveryLayerOnRanks, testing::ValuesIn(layer_cases()),
                         testing::PrintToStringParamName());

/// Each rank asks for other users. The scores are small whole numbers, so many tie.
TEST(TopKOnRanks, SearchesKeyedAndShardedTablesWhereTheyLie) {
  constexpr int64_t kRows = 301, kBest = 12;
  for (const bool is_keyed : {false, true}) {
    const auto id_of = [&](int64_t row) { return is_keyed ? (150 - row) * 1'000'003 : row; };
    const auto search = [&](const std::optional<Strategy>& strategy, int64_t queries) {
      Graph graph;
      const Table items =
          is_keyed ? graph.keyed_table("items", 2, init::zeros()) : graph.table("items", kRows, 2, init::zeros());
      const Dense query = graph.input("query", {2});
      const Bags seen = graph.bags("seen");
      const TopK best = nn::top_k(query, items, kBest, {.exclude = seen});
      Runtime runtime(graph, {.threads = 1});
      if (strategy) runtime.use(*strategy);
      const Step step = runtime.compile({best.indices, best.values});
      EXPECT_EQ(occurrences(to_text(step.graph()), "top_rows_of_shard"), strategy ? 1 : 0);
      std::mt19937 random(1);
      Ints ids, excluded, offsets{0};
      for (int64_t row = 0; row < kRows; ++row) ids.push_back(id_of(row));
      const Ints rows = random_ids(2 * kRows, 4, random), asked = random_ids(2 * queries, 3, random);
      runtime.write_rows(items, ids, Floats(rows.begin(), rows.end()));

      Ints expected_ids;
      Floats expected_scores;
      for (int64_t i = 0; i < queries; ++i) {
        // The second query has fewer than k rows left.
        const int64_t left = i == 1 ? 5 : kRows - 40 * i;
        excluded.insert(excluded.end(), ids.begin() + left, ids.end());
        excluded.push_back(is_keyed ? 77 : -1);
        offsets.push_back(std::ssize(excluded));
        std::vector<std::pair<float, int64_t>> losses;
        for (int64_t row = 0; row < left; ++row)
          losses.emplace_back(-rows[2 * row] * asked[2 * i] - rows[2 * row + 1] * asked[2 * i + 1], ids[row]);
        std::ranges::sort(losses);
        losses.resize(kBest, {kInf, -1});
        for (const auto& [loss, id] : losses) {
          expected_ids.push_back(id);
          expected_scores.push_back(-loss);
        }
      }
      const Result result = step({{query, Floats(asked.begin(), asked.end())}, {seen, {excluded, offsets}}});
      EXPECT_EQ(result.tensor(best.indices).values, expected_ids);
      EXPECT_EQ(result.tensor(best.values).values, expected_scores);
    };
    search(std::nullopt, 6);
    on_ranks(3, [&](const World& world) {
      search(distributed::sharded(world, {.min_bytes = 0}), int64_t{3} * world.rank());
    });
  }
}

TEST(TopKOnRanks, MinesHardNegativesInTrainingAsOneProcessDoes) {
  const auto mine = [](const std::optional<Strategy>& strategy) {
    Graph graph;
    const Ids item = graph.ids("item"), common = graph.shared_ids("common", {60});
    const Table items = graph.keyed_table("items", 4, init::normal(1));
    const Dense query = lookup(items, item), hardest = nn::top_k(query, items, 3).values;
    const Dense loss = mean(softplus(hardest)) + mean(square(query - mean(lookup(items, common), 0)));
    Runtime runtime(graph, {.threads = 1});
    if (strategy) runtime.use(*strategy);
    const Step step = runtime.compile({loss}, optim::Sgd({.learning_rate = 0.5}).minimize(loss));
    std::mt19937 random(2);
    Floats losses;
    while (losses.size() < 5)
      losses.push_back(step({{item, random_ids(9, 500, random)}, {common, random_ids(60, 500, random)}}).scalar(loss));
    return losses;
  };
  const Floats alone = mine(std::nullopt);
  on_ranks(3, [&](const World& world) { expect_close(mine(distributed::sharded(world)), alone); });
}

}  // namespace
}  // namespace lacuna::test
