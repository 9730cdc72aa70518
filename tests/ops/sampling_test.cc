#include <numeric>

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

/// Expects `ids` to look like independent draws by `weights`, from the ids that are not `positives`.
void expect_drawn_from_others(std::span<const int64_t> ids, std::vector<double> weights, const Ints& positives) {
  for (const int64_t id : positives) {
    if (id >= 0) weights[id] = 0;
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const auto draws = static_cast<double>(ids.size());
  for (int64_t id = 0; id < std::ssize(weights); ++id) {
    const double chance = weights[id] / total;
    EXPECT_NEAR(std::ranges::count(ids, id), draws * chance, 4.5 * std::sqrt(draws * chance * (1 - chance))) << id;
  }
}

TEST(NegativeSampler, DrawsTheOtherIdsInProportionHoweverLittleThePositivesLeave) {
  constexpr int64_t kDraws = 20'000, kHuge = 4'000'000'000'000'000'000;
  // The positives hold none, a part, nine tenths, and all but 1e-36 of the probability.
  const std::vector<std::pair<Ints, Ints>> counts_and_positives{
      {{3, 0, 2, 1, 4}, {}},
      {{3, 0, 2, 1, 4}, {4, -1, 1, 4}},
      {{1, 2, 9, 1, 0, 3, 8}, {6, 2}},
      {{1, kHuge, 2, 0, 3, 1, kHuge, kHuge, 1, 2, 0}, {7, 1, -1, 6, 1, 8}}};
  for (const auto& [counts, positives] : counts_and_positives) {
    std::vector<double> weights;
    for (const int64_t count : counts) weights.push_back(std::pow(count, 2));
    Graph graph;
    const NegativeSampler sampler(counts, {.power = 2});
    const Bags bags = graph.bags("bags");
    const Ids ids = graph.ids("ids", {std::ssize(positives)});
    // Many draws for one example, and one draw for each of many.
    const Ids many = sampler.sample(bags, kDraws), one = sampler.sample(ids, 1);
    Ints repeated;
    for (int64_t i = 0; i < kDraws; ++i) repeated.insert(repeated.end(), positives.begin(), positives.end());
    Runtime runtime(graph);
    const Ints offsets{0, std::ssize(positives)};
    expect_drawn_from_others(runtime.compile({many})({{bags, {positives, offsets}}}).tensor(many).values, weights,
                             positives);
    if (!positives.empty())
      expect_drawn_from_others(runtime.compile({one})({{ids, repeated}}).tensor(one).values, weights, positives);
  }
}

TEST(NegativeSampler, AvoidsEachExamplesOwnPositivesAndGivesMinusOneIfNothingIsLeft) {
  Graph graph;
  const NegativeSampler sampler({5, 0, 1});
  const Bags seen = graph.bags("seen");
  const Ids label = graph.ids("label");
  const Ids unseen = sampler.sample(seen, 2), other = sampler.sample(label, 2);
  const Step step = Runtime(graph).compile({unseen, other});
  const Ints offsets{0, 1, 3, 5};
  const Result result = step({{seen, {Ints{0, 2, 0, 1, 2}, offsets}}, {label, Ints{2, 0, 2}}});
  EXPECT_EQ(result.tensor(unseen).values, (Ints{2, 2, -1, -1, 0, 0}));
  EXPECT_EQ(result.tensor(other).values, (Ints{0, 0, 2, 2, 0, 0}));
  EXPECT_ERROR(step({{seen, {Ints{0, 2, 3, 1, 2}, offsets}}, {label, Ints{2, 0, 2}}}),
               "id 3 at seen[1, 1] is outside the sampler's 3 ids");
  EXPECT_ERROR(sampler.sample(seen, 0), "the count must be at least 1, not 0");
  EXPECT_ERROR(sampler.sample(graph.shared_ids("scalar"), 1),
               "the positives must be bags, or ids with one or two axes");
}

TEST(NegativeSampler, AvoidsPositivesAfreshInEachStepButAlikeOnAnyThreads) {
  Graph graph;
  std::mt19937 random(1);
  const Ids positives = graph.ids("positives", {12});
  const Ids drawn = NegativeSampler(Ints(10, 1)).sample(positives, 3);
  const Ints ids = random_ids(size_t{12} * 3000, 10, random);
  const Step step = Runtime(graph, {.threads = 1}).compile({drawn}, {});
  const Tensor<int64_t> first = step({{positives, ids}}).tensor(drawn);
  EXPECT_NE(first, step({{positives, ids}}).tensor(drawn));
  EXPECT_EQ(first, Runtime(graph, {.threads = 3}).compile({drawn}, {})({{positives, ids}}).tensor(drawn));
}

TEST(NegativeSampler, RefusesCountsThatAreNoDistribution) {
  EXPECT_ERROR(NegativeSampler(Ints{}), "no id has a count above 0");
  EXPECT_ERROR(NegativeSampler({0, 0}), "no id has a count above 0");
  EXPECT_ERROR(NegativeSampler({3, -1}), "the count of id 1 is -1");
  EXPECT_ERROR(NegativeSampler({3, 1}, {.power = kNan}), "power must be from 0 to 8");
}

}  // namespace
}  // namespace lacuna::test
