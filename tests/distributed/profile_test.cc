#include <latch>

#include "graph/profile/timeline.h"
#include "tests/distributed/ranks.h"

namespace lacuna::test {
namespace {

/// Each example's loss is on rows that were drawn for it.
struct Sampled {
  Graph graph;
  Dense x = graph.input("x", {1, 1});
  Table table = graph.table("table", 50, 2, init::normal(1));
  Ids drawn = NegativeSampler(Ints(50, 1)).sample(graph, {Dim::batch(), 3});
  Update update = optim::Sgd({.learning_rate = 0.1}).minimize(sum(square(lookup(table, drawn) - x)));
  Runtime runtime{graph};

  void train(int steps) {
    const Step step = runtime.compile({}, update);
    for (int i = 0; i < steps; ++i) step({{x, Floats{1, 2, 3, 4, 5, 6, 7}}});
  }
};

/// For each rank in the profile, how many intervals have this title.
std::map<int, int> counts_of(const Profile& profile, const std::string& title) {
  std::map<int, int> counts;
  for (const detail::Track& track : detail::Timeline::of(profile).tracks()) {
    for (const detail::Interval& interval : track.intervals)
      counts[track.rank] += track.activities[interval.activity].title == title ? 1 : 0;
  }
  return counts;
}

TEST(SampledNegatives, AreThoseOfOneProcessUnderEitherStrategy) {
  Sampled alone;
  alone.train(3);
  for (const bool is_coded : {false, true}) {
    on_ranks(4, [&](const World& world) {
      Sampled model;
      model.runtime.use(is_coded ? distributed::coded(world, {.stragglers = 1}) : distributed::allreduce(world));
      model.train(3);
      if (world.rank() != 0) return;
      EXPECT_THAT(all_weights(model.runtime, model.graph), near(all_weights(alone.runtime, alone.graph), 1e-4));
    });
  }
}

TEST(GatheredProfile, HasTheFirstStepsOfEveryRank) {
  on_ranks(3, [](const World& world) {
    Sampled model;
    model.runtime.use(distributed::allreduce(world));
    Profile profile(model.runtime, {.steps = 4});
    model.train(6);
    EXPECT_EQ(distributed::gather_profile(world, profile).size(), 0);
    const auto expected =
        world.rank() == 0 ? std::map<int, int>{{0, 4}, {1, 4}, {2, 4}} : std::map<int, int>{{world.rank(), 4}};
    EXPECT_EQ(counts_of(profile, "step"), expected);
    EXPECT_EQ(counts_of(profile, "sparse_allreduce"), expected);
  });
}

TEST(GatheredProfile, OfACodedRunDoesWithoutAFrozenWorker) {
  std::latch gathered(1);
  const auto rank = [&](const World& world) {
    Sampled model;
    model.runtime.use(distributed::coded(world, {.stragglers = 1}));
    Profile profile(model.runtime);
    if (world.rank() == 2) gathered.wait();
    model.train(5);
    const std::vector<int> missing = distributed::gather_profile(world, profile);
    if (world.rank() == 0) {
      EXPECT_EQ(missing, std::vector{2});
      EXPECT_EQ(counts_of(profile, "step"), (std::map<int, int>{{0, 5}, {1, 5}, {3, 5}}));
      gathered.count_down();
    }
    // The late contribution disturbs nothing.
    model.train(2);
    EXPECT_EQ(world.broadcast(world.rank() + 7), 7);
  };
  on_ranks(4, rank);
}

}  // namespace
}  // namespace lacuna::test
