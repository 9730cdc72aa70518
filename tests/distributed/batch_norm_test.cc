#include "tests/distributed/models.h"
#include "tests/support/batch_norm_model.h"

namespace lacuna::test {
namespace {

using distributed::Batches;

TEST(BatchNormOnRanks, UsesTheWholeBatchUnderEveryStrategy) {
  for (int choice = 0; choice < 3; ++choice) {
    SCOPED_TRACE(choice);
    on_ranks(4, [&](const World& world) {
      const BatchNormModel model;
      Runtime runtime(model.graph, {.threads = 1});
      runtime.use(choice == 0   ? distributed::allreduce(world)
                  : choice == 1 ? distributed::sharded(world)
                                : distributed::coded(world, {.stragglers = 0}));
      EXPECT_THAT(model.train(runtime, model.two_batches), near(model.after_two_batches));
    });
  }
}

TEST(BatchNormOnRanks, UsesEveryRanksShare) {
  on_ranks(2, [](const World& world) {
    const BatchNormModel model;
    Runtime runtime(model.graph, {.threads = 1});
    runtime.use(distributed::allreduce(world, {.batches = Batches::SHARES}));
    std::vector<Floats> shares;
    for (const Floats& batch : model.two_batches) {
      shares.push_back(world.rank() == 0 ? Floats(batch.begin(), batch.begin() + 2)
                                         : Floats(batch.begin() + 2, batch.end()));
    }
    EXPECT_THAT(model.train(runtime, shares), near(model.after_two_batches));
  });
}

TEST(BatchNormOnRanks, WithBatchesOfTheirOwnPoolTheRunningStatistics) {
  on_ranks(3, [](const World& world) {
    Graph graph;
    const Dense x = graph.input("x", {1});
    const Dense y = nn::batch_norm("norm", x, {.decay = 0, .epsilon = 0.25});
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::allreduce(world, {.batches = Batches::PER_RANK}));
    const std::vector<Floats> batches{{1, 3}, {10, 10, 10, 14}, {}};
    const Result result = runtime.compile({y}, optim::Sgd().minimize(sum(y)))({{x, batches[world.rank()]}});
    const float first = 1 / std::sqrt(1.25F), second = 1 / std::sqrt(3.25F);
    const std::vector<Floats> outputs{{-first, first}, {-second, -second, -second, 3 * second}, {}};
    EXPECT_THAT(result.tensor(y).values, near(outputs[world.rank()]));
    const Floats weights = all_weights(runtime, graph);
    // The squared deviations add up to 2 + 12, with 1 + 3 degrees of freedom.
    EXPECT_THAT(Floats(weights.begin() + 2, weights.end()), near({8, 3.5}));
    expect_identical_on_all_ranks(world, weights);
  });
}

TEST(BatchNormOnRanks, MayBeSharedAndComeFromAStoredGraph) {
  for (const bool shards : {false, true}) {
    on_ranks(2, [&](const World& world) {
      Graph written;
      const Dense x = written.input("x", {1});
      const Ids ids = written.ids("ids");
      const auto tower = [&](const Dense& input) {
        const NameScope scope(written, "tower", {.shared = true});
        return nn::batch_norm("norm", input + lookup(written.table("table", 9, 1, init::zeros()), ids), {.decay = 0});
      };
      const Dense first = tower(x);
      const LoadedGraph loaded = load_graph(save_graph({x, ids, sum(first + tower(3 * x))}));
      Runtime runtime(loaded.graph, {.threads = 1});
      runtime.use(shards ? distributed::sharded(world, {.min_bytes = 0}) : distributed::allreduce(world));
      runtime.compile({}, optim::Sgd().minimize(loaded.roots[2].as<Dense>()))(
          {{loaded.roots[0].as<Dense>(), Floats{1, 5}}, {loaded.roots[1].as<Ids>(), Ints{0, 1}}});
      const Floats weights = all_weights(runtime, loaded.graph);
      // The means are 3 and 9, and the variances 8 and 72.
      EXPECT_THAT(Floats(weights.end() - 2, weights.end()), near({6, 40}));
    });
  }
}

TEST(BatchNormOnRanks, AllRanksRefuseABadBatchAndGoOn) {
  for (const bool shards : {false, true}) {
    on_ranks(2, [&](const World& world) {
      Graph graph;
      const Dense x = graph.input("x", {1});
      const Ids ids = graph.ids("ids");
      const Dense y = nn::batch_norm("norm", x + lookup(graph.table("table", 9, 1, init::zeros()), ids), {.decay = 0});
      Runtime runtime(graph, {.threads = 1});
      runtime.use(shards ? distributed::sharded(world, {.min_bytes = 0}) : distributed::allreduce(world));
      const Step step = runtime.compile({}, optim::Sgd().minimize(sum(y)));
      const auto run = [&](const Floats& values) { step({{x, values}, {ids, Ints{0, 1}}}); };
      for (const Floats& bad : {Floats{1, kNan}, {1e20F, -1e20F}})
        EXPECT_THAT(error_of<NonFiniteError>([&] { run(bad); }), HasSubstr("nothing was updated"));
      run({1, 5});
      const Floats weights = all_weights(runtime, graph);
      EXPECT_THAT(Floats(weights.end() - 2, weights.end()), near({3, 8}));
    });
  }
}

}  // namespace
}  // namespace lacuna::test
