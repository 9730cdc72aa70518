#include "tests/support/support.h"

namespace lacuna::test {
namespace {

TEST(NegativeSampler, DrawsEachIdAsOftenAsItsCountToThePower) {
  Graph graph;
  constexpr int64_t kDraws = 100'000;
  const NegativeSampler sampler({81, 0, 16, 1, 0, 256});
  const Ids drawn = sampler.sample(graph, {kDraws});
  const Ints ids = Runtime(graph).compile({drawn})().tensor(drawn).values;
  // The powers are 27, 0, 8, 1, 0 and 64, which add up to 100.
  const std::vector<double> chances{0.27, 0, 0.08, 0.01, 0, 0.64};
  for (int64_t id = 0; id < 6; ++id) {
    const double deviation = std::sqrt(kDraws * chances[id] * (1 - chances[id]));
    EXPECT_NEAR(std::ranges::count(ids, id), kDraws * chances[id], 4 * deviation) << id;
  }
  const Ids asked = graph.ids("asked");
  EXPECT_THAT(evaluate(exp(sampler.log_probability(asked)), {{asked, Ints{0, 1, 5}}}), near({0.27, 0, 0.64}));
  EXPECT_ERROR(evaluate(sampler.log_probability(asked), {{asked, Ints{6}}}),
               "id 6 at asked[0] is outside the sampler's 6 ids");
}

TEST(NegativeSampler, DrawsAfreshForEachStepAndNodeButAlikeOnAnyThreads) {
  Graph graph;
  const NegativeSampler sampler(Ints(1000, 1));
  const Ids a = sampler.sample(graph, {20'000}), b = sampler.sample(graph, {20'000});
  const Step step = Runtime(graph, {.threads = 1}).compile({a, b}, {});
  const Result first = step();
  EXPECT_NE(first.tensor(a), first.tensor(b));
  EXPECT_NE(first.tensor(a), step().tensor(a));
  EXPECT_EQ(first.tensor(a), Runtime(graph, {.threads = 3}).compile({a}, {})().tensor(a));
}

TEST(NegativeSampler, RefusesCountsThatAreNoDistribution) {
  EXPECT_ERROR(NegativeSampler(Ints{}), "no id has a count above 0");
  EXPECT_ERROR(NegativeSampler({0, 0}), "no id has a count above 0");
  EXPECT_ERROR(NegativeSampler({3, -1}), "the count of id 1 is -1");
  EXPECT_ERROR(NegativeSampler({3, 1}, {.power = kNan}), "power must be from 0 to 8");
}

}  // namespace
}  // namespace lacuna::test
