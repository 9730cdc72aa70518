// Graphs drawn from every op, with values of any shape and symbolic arguments. On several ranks, each must give the
// result of one process or be refused.
#include "distributed/placement/placement.h"
#include "graph/dim_algebra.h"
#include "tests/distributed/models.h"
#include "tests/support/random_model.h"

namespace lacuna::test {
namespace {

/// It draws ops and arguments blindly, and keeps those that the type rules and the placement accept.
class AnyGraph {
 public:
  /// With `shardable`, no op takes the table whole.
  explicit AnyGraph(uint32_t seed, bool shardable = false) : random_(seed), shardable_(shardable) {
    const Dense wide = graph.input("wide", {kLong});
    pool_ = {wide,
             graph.input("x", {3}),
             graph.input("column"),
             graph.shared_input("shared", {length_, 3}),
             graph.parameter("long", {kLong}, init::normal(1)),
             graph.parameter("matrix", {3, 3}, init::normal(1)),
             graph.parameter("row", {3}, init::normal(1))};
    const int64_t batch = std::array{1, 2, 5, 7}[pick(4)];
    for (size_t i = 0; i < 4; ++i) {
      const Ints shape = detail::evaluate(pool_[i].shape(), {{"batch", batch}, {"length", 2}});
      feeds.emplace_back(pool_[i], random_floats(detail::element_count(shape), random_));
    }
    while (std::ssize(offsets_) <= batch)
      offsets_.push_back(offsets_.back() + pick(3) + (offsets_.size() == 1 ? 1 : 0));
    words_ = random_ids(offsets_.back(), 3, random_);
    feeds.insert(feeds.end(), {{ids_[0], random_ids(batch, 3, random_)},
                               {ids_[1], random_ids(2 * batch, 3, random_)},
                               {ids_[2], random_ids(3, 3, random_)},
                               {bags_, {words_, offsets_}}});
    loss = sum(lookup(table_, ids_[0]));
    for (const auto makers = all_ops(); pool_.size() < 30;) try_to_add(makers[pick(makers.size())]);
    probe = pool_[7 + pick(pool_.size() - 7)];
  }

  Graph graph;
  Dense loss;
  Dense probe;
  std::vector<Feed> feeds;
  int refusals = 0;

 private:
  using Maker = std::function<Dense()>;
  static constexpr int64_t kLong = 20;

  int64_t pick(size_t count) { return static_cast<int64_t>(random_() % count); }
  Dense any() { return pool_[pick(pool_.size())]; }
  Ids any_ids() { return ids_[pick(ids_.size())]; }
  int axis() { return static_cast<int>(pick(3)) - 1; }
  Dim any_dim() {
    const Dim batch = Dim::batch();
    return std::array<Dim, 9>{
        1, 3, batch, batch, 2 * batch, batch + 1, batch * batch, length_, bags_.shape()[1]}[pick(9)];
  }
  Dense with_ids(const Ids& ids) { return lookup(table_, ids_.emplace_back(accepted(ids))); }

  /// Throws if ranks could not compute it.
  template <class Handle>
  Handle accepted(const Handle& value) {
    try {
      detail::place_exchanges({.graph = graph, .fetches = {detail::Access::id(value)}, .training = true},
                              distributed::Batches::GLOBAL, "");
    } catch (const Error&) {
      ++refusals;
      throw;
    }
    return value;
  }

  void try_to_add(const Maker& make) try {
    const Dense value = accepted(make());
    const Ints lengths = detail::evaluate(value.shape(), {{"batch", 7}, {"length", 2}, {"bags.ids", 15}});
    if (detail::element_count(lengths) > 2000) return;
    pool_.push_back(value);
    loss = loss + (pick(2) == 0 ? mean(tanh(value)) : 0.1 * sum(tanh(value)));
  } catch (const Error&) {
    // The arguments did not fit.
  }

  Dense symbolic_slice() {
    const Dense x = pool_[pick(2) == 0 ? 0 : 4] * sum(tanh(any()));
    const Dim begin = any_dim();
    return slice(x, -1, begin == Dim::batch() * Dim::batch() ? Dim(-4) : begin, pick(2) == 0 ? Dim(3) : length_);
  }

  std::vector<Maker> all_ops() {
    return {
        [this] { return tanh(any() + any()); },
        [this] { return sigmoid(any() * any()) - any(); },
        [this] { return any() / (softplus(any()) + 1); },
        [this] { return log(square(any()) + 1) + sqrt(exp(-tanh(any()))); },
        [this] { return nn::log_sigmoid(any()) * relu(any() + 0.123); },
        [this] {
          const Dense x = any();
          return add_n({x, tanh(x + mean(any())), stop_gradient(x)});
        },
        [this] { return where(less(any(), 0.123), any(), greater(any(), -0.321)); },
        [this] { return maximum(any(), 0.123) + minimum(any(), -0.321); },
        [this] { return equal(any_ids(), any_ids()) + not_equal(any_ids(), 1); },
        [this] { return tanh(sum(any())) + mean(any()); },
        [this] { return sum(any(), axis(), {pick(2) == 0}); },
        [this] { return mean(any(), axis(), {pick(2) == 0}); },
        [this] { return reduce_max(pool_[pick(7)], axis()) + tanh(mean(any())); },
        [this] { return nn::norm(any(), axis()); },
        [this] { return dot(any(), any()); },
        [this] {
          return tanh(matmul(any(), any(), {pick(2) == 0, pick(2) == 0}));
        },
        [this] { return top_k(pool_[pick(7)], 2).values; },
        [this] { return with_ids(top_k(pool_[1], 2).indices); },
        [this] {
          return reshape(any(), {any_dim(), -1});
        },
        [this] { return reshape(any(), {-1}); },
        [this] { return expand_dims(any(), axis()); },
        [this] { return squeeze(any(), axis()); },
        [this] {
          return broadcast_to(any(), {any_dim(), 3});
        },
        [this] {
          return broadcast_to(mean(any()), {any_dim(), any_dim()});
        },
        [this] { return transpose(any()); },
        [this] {
          return concat({any(), any()}, axis());
        },
        [this] { return slice(any(), axis(), 0, 1); },
        [this] { return symbolic_slice(); },
        [this] { return symbolic_slice(); },
        [this] { return unstack(any(), axis()).back(); },
        [this] { return equal(positions(any(), axis()), 1); },
        [this] { return lookup(table_, any_ids(), {.padding_id = 0}); },
        [this] { return bag_lookup(table_, bags_, {static_cast<Combiner>(pick(4))}); },
        [this] { return lookup(table_, last_ids(bags_, 2), {.padding_id = -1}); },
        [this] { return gather((shardable_ ? pool_[5] : as_dense(table_)) * mean(any()), any_ids()); },
        [this] {
          const Ids rows = any_ids();
          const IndexedSlices slices = indexed_slices(rows, lookup(table_, rows) * mean(any()));
          return to_dense(scale(coalesce(slices), mean(any())), pick(2) == 0 ? Dim(3) : 3 + any_dim());
        },
        [this] { return with_ids(sampler_.sample(graph, {any_dim()})) * mean(sampler_.log_probability(any_ids())); },
        [this] { return nn::dense(any(), pool_[5], pool_[6], {Activation::TANH}); },
        [this] { return nn::softmax(any(), {.mask = greater(any(), -0.321)}); },
        [this] { return nn::l2_normalize(any(), {0.1}) + nn::layer_norm(any(), pool_[6], pool_[6], {0.1}); },
        [this] { return nn::dropout(any(), 0.3); },
        [this] {
          const Dense x = any();
          return nn::logistic_loss(x, sigmoid(x * 2), {sigmoid(x), static_cast<Reduction>(pick(3))});
        },
        [this] { return nn::softmax_cross_entropy(pool_[1] * any(), ids_[0]) + nn::squared_loss(any(), any()); },
    };
  }

  std::mt19937 random_;
  bool shardable_;
  Dim length_ = Dim::symbol("length");
  Table table_ = graph.table("table", 3, 3, init::normal(1));
  Bags bags_ = graph.bags("bags");
  std::vector<Ids> ids_{graph.ids("ids"), graph.ids("pairs", {2}), graph.shared_ids("picks", {3})};
  NegativeSampler sampler_{{3, 1, 2}};
  std::vector<Dense> pool_;
  Ints offsets_{0}, words_;
};

/// What one step fetches and leaves in the weights.
Floats one_step(const AnyGraph& model, uint32_t seed, const std::optional<Strategy>& strategy, bool with_probe) {
  Runtime runtime(model.graph, {.seed = seed, .threads = 1, .fuse = seed % 3 != 0});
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
    const Floats alone = one_step(AnyGraph(seed, true), seed, std::nullopt, true);
    const auto train = [&](const World& world) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      const auto lookups = static_cast<distributed::Lookups>(seed / 2 % 3);
      const Floats together =
          one_step(AnyGraph(seed, true), seed, distributed::sharded(world, {.min_bytes = 0, .lookups = lookups}), true);
      expect_close(together, alone, 2e-4);
      expect_identical_on_all_ranks(world, together);
    };
    on_ranks(2 + static_cast<int>(seed % 3), train, {.seed = seed});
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

TEST(AnyGraph, ReachesEveryOpAndSomeRefusals) {
  std::string live;
  int refusals = 0;
  for (uint32_t seed = 0; seed < kGraphs; ++seed) {
    const AnyGraph model(seed);
    refusals += model.refusals;
    live += to_text(detail::rewrite({model.graph, {detail::Access::id(model.loss)}}, "live", detail::keep).graph);
  }
  EXPECT_GT(refusals, 40);
  for (const std::string op : {"add",
                               "add_n",
                               "as_dense",
                               "bag_lookup",
                               "broadcast",
                               "concat",
                               "count",
                               "dense",
                               "divide",
                               "dot",
                               "dropout",
                               "exp",
                               "indexed_slices",
                               "last_ids",
                               "log",
                               "log_probability",
                               "logistic_loss",
                               "lookup",
                               "matmul",
                               "multiply",
                               "norm",
                               "positions",
                               "reduce_max",
                               "relu",
                               "reshape",
                               "sample",
                               "scale",
                               "slice",
                               "softmax",
                               "softplus",
                               "sqrt",
                               "stop_gradient",
                               "sum",
                               "to_dense",
                               "top_k",
                               "transpose",
                               "where"})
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

TEST(SymbolicArguments, ALengthThatDoesNotSplitWithTheBatchIsRefused) {
  on_ranks(2, [](const World& world) {
    Graph graph;
    const Bags bags = graph.bags("bags");
    const Parameter w = graph.parameter("w", {}, init::zeros());
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::allreduce(world));
    for (const Dim& length : {Dim::batch() + 1, Dim::batch() * Dim::batch(), bags.shape()[1]})
      EXPECT_ERROR(runtime.compile({}, optim::Sgd().minimize(sum(broadcast_to(w, {length})))), "cannot be split");
  });
}

}  // namespace
}  // namespace lacuna::test
