// On several ranks, a random graph must give the result of one process or be refused.
#include "tests/distributed/models.h"
#include "tests/support/any_graph.h"

namespace lacuna::test {
namespace {

/// What one step fetches and leaves in the weights.
Floats one_step(const AnyGraph& model, uint32_t seed, const std::optional<Strategy>& strategy, bool with_probe,
                bool always_fuses = false) {
  Runtime runtime(model.graph, {.seed = seed, .threads = 1, .fuse = always_fuses || seed % 3 != 0});
  if (strategy) runtime.use(*strategy);
  const Dense probe = with_probe ? model.probe : model.loss;
  optim::Sgd optimizer({.learning_rate = 0.1, .aggregation_method = kMethods[seed % 4]});
  const Result result = runtime.compile({model.loss, probe}, optimizer.minimize(model.loss))(model.feeds);
  Floats seen = all_weights(runtime, model.graph);
  seen.insert(seen.end(), result.tensor(probe).values.begin(), result.tensor(probe).values.end());
  seen.push_back(result.scalar(model.loss));
  return seen;
}

constexpr uint32_t kGraphs = 40;

TEST(AnyGraph, OnSeveralRanksEqualsOneProcess) {
  for (uint32_t seed = 0; seed < seeds_to_try(kGraphs); ++seed) {
    const bool is_coded = seed % 4 == 3;
    const Floats alone = one_step(AnyGraph(seed), seed, std::nullopt, !is_coded);
    const auto train = [&](const World& world) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      const Strategy strategy = is_coded ? distributed::coded(world, {.stragglers = 1}) : distributed::allreduce(world);
      const Floats together = one_step(AnyGraph(seed), seed, strategy, !is_coded);
      expect_close(together, alone, 2e-4);
      if (!is_coded) expect_identical_on_all_ranks(world, together);
    };
    on_ranks(is_coded ? 4 : 2 + static_cast<int>(seed % 2), train, {.seed = seed});
  }
}

TEST(AnyGraph, WithShardedTablesEqualsOneProcess) {
  for (uint32_t seed = 0; seed < seeds_to_try(kGraphs); ++seed) {
    const Floats alone = one_step(AnyGraph(seed, {.shardable = true}), seed, std::nullopt, true);
    const auto train = [&](const World& world) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      const auto lookups = static_cast<distributed::Lookups>(seed / 2 % 3);
      const Floats together = one_step(AnyGraph(seed, {.shardable = true}), seed,
                                       distributed::sharded(world, {.min_bytes = 0, .lookups = lookups}), true);
      expect_close(together, alone, 2e-4);
      expect_identical_on_all_ranks(world, together);
    };
    on_ranks(2 + static_cast<int>(seed % 3), train, {.seed = seed});
  }
}

TEST(AnyGraph, WithManyTilesOnEachRankEqualsOneProcess) {
  for (uint32_t seed = 0; seed < seeds_to_try(9); ++seed) {
    const AnyGraphOptions options{.shardable = true, .large_batch = true};
    const Floats alone = one_step(AnyGraph(seed, options), 0, std::nullopt, false);
    const auto train = [&](const World& world) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      const Strategy strategy = seed % 3 == 0   ? distributed::allreduce(world)
                                : seed % 3 == 1 ? distributed::sharded(world, {.min_bytes = 0})
                                                : distributed::coded(world, {.stragglers = 1});
      expect_close(one_step(AnyGraph(seed, options), 0, strategy, false, true), alone, 1e-3);
    };
    on_ranks(seed % 3 == 2 ? 3 : 2, train, {.seed = seed});
  }
}

/// The parameter is the number of ranks.
class ShardedRandomModel : public testing::TestWithParam<int> {};

TEST_P(ShardedRandomModel, EqualsOneProcess) {
  const auto seed = static_cast<uint32_t>(GetParam());
  const auto train = [&](const std::optional<Strategy>& strategy) {
    const RandomModel model(seed);
    Runtime runtime(model.graph, {.seed = seed, .threads = seed % 5 == 0 ? 2 : 1});
    if (strategy) runtime.use(*strategy);
    optim::Momentum optimizer(
        {.clip_norm = seed % 2 == 0 ? std::optional(0.5) : std::nullopt, .aggregation_method = kMethods[seed % 4]});
    const Step step = runtime.compile({model.loss}, optimizer.minimize(model.loss));
    Floats seen{step(model.feeds).scalar(model.loss), step(model.feeds).scalar(model.loss)};
    std::ranges::copy(runtime.compile({model.probe})(model.feeds).tensor(model.probe).values, std::back_inserter(seen));
    std::ranges::copy(all_weights(runtime, model.graph), std::back_inserter(seen));
    return seen;
  };
  const Floats alone = train(std::nullopt);
  on_ranks(GetParam(),
           [&](const World& world) {
             expect_close(train(distributed::sharded(
                              world, {.min_bytes = 0, .lookups = static_cast<distributed::Lookups>(seed % 3)})),
                          alone, 2e-4);
           },
           {.seed = seed});
}

INSTANTIATE_TEST_SUITE_P(Few, ShardedRandomModel, testing::Range(1, 9));
INSTANTIATE_TEST_SUITE_P(Many, ShardedRandomModel, testing::Values(9, 10, 11, 12, 13, 14, 15, 16, 17, 64));

TEST(AnyGraph, ReachesEveryOp) {
  std::string live;
  for (uint32_t seed = 0; seed < kGraphs; ++seed) {
    const AnyGraph model(seed);
    live += to_text(detail::rewrite({model.graph, {detail::Access::id(model.loss)}}, "live", detail::keep).graph);
  }
  for (const std::string op :
       {"abs",           "attention",     "cumsum",         "gather_at",     "gru",      "log_sum_exp",
        "ragged_max",    "ragged_repeat", "ragged_shift",   "add",           "by_mode",  "check_probabilities",
        "gelu",          "log_softmax",   "silu",           "add_n",         "as_dense", "bag_lookup",
        "broadcast",     "concat",        "count",          "dense",         "divide",   "dot",
        "dropout",       "exp",           "indexed_slices", "last_ids",      "log",      "log_probability",
        "logistic_loss", "lookup",        "matmul",         "multiply",      "norm",     "positions",
        "reduce_max",    "relu",          "reshape",        "sample",        "scale",    "slice",
        "softmax",       "softplus",      "sqrt",           "stop_gradient", "sum",      "to_dense",
        "top_k",         "transpose",     "where"})
    EXPECT_TRUE(live.find("= " + op + "(") != std::string::npos) << op;
  for (const char* const begin : {"begin=batch", "begin=2*batch", "begin=bags.ids"})
    EXPECT_TRUE(live.find(begin) != std::string::npos) << begin;
}

TEST(SymbolicArguments, TheBatchSizeIsThatOfTheWholeBatch) {
  const auto train = [](const Strategy& strategy) {
    Graph graph;
    const Parameter w = graph.parameter("w", {8}, init::values({0, 1, 2, 3, 4, 5, 6, 7}));
    const Dense x = graph.input("x");
    const Dense loss = sum(slice(w, 0, Dim::batch(), 1) * x);
    Runtime runtime(graph, {.threads = 1});
    runtime.use(strategy);
    const Step step = runtime.compile({loss}, optim::Sgd({.learning_rate = 1}).minimize(loss));
    EXPECT_FLOAT_EQ(step({{x, Floats(6, 1)}}).scalar(loss), 36);
    EXPECT_THAT(runtime.read(w).values, near({0, 1, 2, 3, 4, 5, 0, 7}));
  };
  on_ranks(3, [&](const World& world) { train(distributed::allreduce(world)); });
  on_ranks(4, [&](const World& world) { train(distributed::coded(world, {.stragglers = 1})); });
}

TEST(SymbolicArguments, ANormOverTheExamplesIsThatOfTheWholeBatch) {
  on_ranks(3, [](const World& world) {
    Graph graph;
    const Parameter w = graph.parameter("w", {2}, init::values({1, 0}));
    const Dense x = graph.input("x", {2});
    const Dense loss = sum(nn::norm(x * w, 0));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::allreduce(world));
    const Step step = runtime.compile({loss}, optim::Sgd({.learning_rate = 1}).minimize(loss));
    EXPECT_FLOAT_EQ(step({{x, Floats{2, 1, 3, 1, 6, 1}}}).scalar(loss), 7);
    EXPECT_THAT(runtime.read(w).values, near({-6, 0}));
  });
}

TEST(SymbolicArguments, ALengthThatDoesNotSplitWithTheBatchIsThatOfTheWholeBatch) {
  on_ranks(2, [](const World& world) {
    Graph graph;
    const Bags bags = graph.bags("bags");
    const Parameter w = graph.parameter("w", {}, init::constant(1));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::allreduce(world));
    const Ints ids(7), offsets{0, 1, 2, 7};
    for (const auto& [length, value] :
         {std::pair{Dim::batch() + 1, 4}, {Dim::batch() * Dim::batch(), 9}, {bags.shape()[1] + Dim::batch(), 10}}) {
      const Dense total = sum(broadcast_to(w, {length}));
      EXPECT_EQ(runtime.compile({total}, {})({{bags, {ids, offsets}}}).scalar(total), value);
    }
  });
}

}  // namespace
}  // namespace lacuna::test
