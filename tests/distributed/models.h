// A model to train on several ranks, and ways to compare the results.
#pragma once

#include "distributed/collectives/collectives.h"
#include "tests/distributed/ranks.h"

namespace lacuna::test {

inline void expect_identical_on_all_ranks(const World& world, const Floats& values) {
  const uint64_t own = detail::digest(std::as_bytes(std::span(values)));
  detail::WorldAccess::state(world)->link().run(
      {}, [&](detail::Link& link) { EXPECT_THAT(detail::all_gather(link, own), testing::Each(own)); });
}

/// The identity, as an op that promises nothing about the examples.
struct Opaque final : Op {
  std::string_view name() const override { return "opaque"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    kernel.map([](float x) { return x; });
  }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient()); }
};

enum class Loss { MEAN, SUM, WEIGHTED, ROOT_OF_MEAN };

/// Trains a click model with dropout, clipping, shared negatives and an L2 term on batches that divide unevenly or not
/// at all. Returns all that it fetched, then its weights. A coded run fetches only the loss, and passes `before_step`.
inline Floats train_click_model(Loss kind, const std::optional<Strategy>& strategy, int threads,
                                const std::function<void(int64_t)>& before_step = {}) {
  Graph graph;
  const Ids user = graph.ids("user");
  const Bags words = graph.bags("words", {.weighted = true});
  const Ids negatives = graph.shared_ids("negatives", {3});
  const Dense label = graph.input("label");
  const Dense weight = graph.input("weight");
  const Table users = graph.table("users", 50, 8, init::normal(0.3));
  const Dense features =
      concat({lookup(users, user), bag_lookup(graph.table("vocabulary", 300, 5, init::normal(0.3)), words)}, 1);
  const Dense wide = dense("wide", dropout(features, 0.2), 700, {Activation::TANH});
  const Dense hidden = dense("hidden", wide, 16);
  const Dense against = matmul(slice(hidden, 1, 0, 8), lookup(users, negatives), {.transpose_b = true});
  const Dense logits = sum(hidden, 1) - mean(against, 1);
  Dense loss = logistic_loss(
      logits, label, {kind == Loss::WEIGHTED ? weight : Dense(), kind == Loss::SUM ? Reduction::SUM : Reduction::MEAN});
  if (kind == Loss::ROOT_OF_MEAN) loss = sqrt(loss + 1);
  loss = loss + 0.01 * sum(square(graph.variables().at(2).as<Dense>())) + sum(square(lookup(users, negatives)));
  const Ids best = top_k(against, 1).indices;

  Runtime runtime(graph, {.seed = 3, .threads = threads});
  if (strategy) runtime.use(*strategy);
  const Step step = runtime.compile(before_step ? std::vector<Value>{loss} : std::vector<Value>{loss, logits, best},
                                    optim::Momentum({.learning_rate = 0.05, .clip_norm = 2}).minimize(loss));
  std::mt19937 random(5);
  Floats seen;
  for (const int64_t batch : {5, 1, 0, 31, 10}) {
    Ints offsets{0};
    while (std::ssize(offsets) <= batch) offsets.push_back(offsets.back() + static_cast<int64_t>(random() % 4));
    const Ints word_ids = random_ids(offsets.back(), 300, random);
    const Floats word_weights = random_floats(word_ids.size(), random);
    const Ints counts = random_ids(batch, 3, random);
    const Ints clicks = random_ids(batch, 2, random);
    if (before_step) before_step(runtime.step_count());
    const Result result = step({{user, random_ids(batch, 50, random)},
                                {words, {word_ids, offsets, word_weights}},
                                {negatives, random_ids(3, 50, random)},
                                {label, Floats(clicks.begin(), clicks.end())},
                                {weight, Floats(counts.begin(), counts.end())}});
    seen.push_back(result.scalar(loss));
    if (before_step) continue;
    seen.insert(seen.end(), result.tensor(logits).values.begin(), result.tensor(logits).values.end());
    seen.insert(seen.end(), result.tensor(best).values.begin(), result.tensor(best).values.end());
  }
  const Floats weights = all_weights(runtime, graph);
  seen.insert(seen.end(), weights.begin(), weights.end());
  return seen;
}

inline void expect_close(const Floats& actual, const Floats& expected, double tolerance = 2e-5) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], tolerance * std::max(1.0F, std::abs(expected[i]))) << "value " << i;
}

}  // namespace lacuna::test
