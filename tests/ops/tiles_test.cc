// Regions, whose nodes run on one tile of the batch at a time, and the views that their kernels read through.
#include "tests/support/any_graph.h"

namespace lacuna::test {
namespace {

/// The distance between two results, over the length of the second.
double relative_distance(const Floats& actual, const Floats& expected) {
  double distance = 0, length = 1e-3;
  for (size_t i = 0; i < expected.size(); ++i) {
    distance = std::hypot(distance, actual.at(i) - expected[i]);
    length = std::hypot(length, expected[i]);
  }
  return distance / length;
}

TEST(Tiles, ChangeOnlyRoundingAndNeverDependOnTheThreadsInAnyGraph) {
  int tiled = 0, viewed = 0;
  const uint32_t seeds = seeds_to_try(45);
  for (uint32_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    const AnyGraph model(seed, {.splittable = false, .large_batch = seed % 5 != 0});
    const Update update =
        optim::Sgd({.learning_rate = 0.1, .aggregation_method = kMethods[seed % 4]}).minimize(model.loss);
    std::string text;
    const auto results = [&](const RuntimeOptions& options) {
      Runtime runtime(model.graph, options);
      const Floats evaluated = runtime.compile({model.probe})(model.feeds).tensor(model.probe).values;
      const Step step = runtime.compile({model.loss, model.probe}, update);
      const Result result = step(model.feeds);
      text = to_text(step.graph());
      return std::vector<Floats>{
          evaluated, {result.scalar(model.loss)}, result.tensor(model.probe).values, all_weights(runtime, model.graph)};
    };
    const std::vector<Floats> plain = results({.fuse = false, .serial = true}), fused = results({.threads = 1});
    for (size_t i = 0; i < plain.size(); ++i) EXPECT_LT(relative_distance(fused[i], plain[i]), 5e-4) << "result " << i;
    EXPECT_TRUE(results({.threads = 3}) == fused);
    tiled += occurrences(text, " in region ") > 20 ? 1 : 0;
    viewed += occurrences(text, "as a view") > 0 ? 1 : 0;
  }
  EXPECT_GT(std::min(tiled, viewed), seeds / 2);
}

/// Attention with two heads over a history, and then the other examples' items as negatives.
struct Retrieval {
  static constexpr int64_t kLength = 24, kUnits = 16;

  Retrieval() {
    const Dense rows = lookup(items, history);
    const auto by_head = [&](std::string_view name) {
      return transpose(reshape(dense(name, rows, kUnits), {Dim::batch(), kLength, 2, kUnits / 2}), {0, 2, 1, 3});
    };
    const Dense queries = by_head("queries"), keys = by_head("keys"), values = by_head("values");
    const Dense weights = dropout(softmax(matmul(queries, keys, {.transpose_b = true})), 0.1);
    const Dense user = mean(reshape(transpose(matmul(weights, values), {0, 2, 1, 3}), rows.shape()), 1);
    loss = softmax_cross_entropy(matmul(user, lookup(items, next), {.transpose_b = true}), positions(next, 0));
    update = optim::Sgd({.learning_rate = 1}).minimize(loss);
  }

  std::vector<Feed> feeds(int64_t batch) const {
    std::mt19937 random(batch);
    return {{history, random_ids(batch * kLength, 50, random)}, {next, random_ids(batch, 50, random)}};
  }

  Graph graph;
  Table items = graph.table("items", 50, kUnits, init::normal(1));
  Ids history = graph.ids("history", {kLength});
  Ids next = graph.ids("next");
  Dense loss;
  Update update;
};

TEST(Tiles, ServeBatchesOfAnySizeInAnyOrder) {
  const Retrieval model;
  const auto train = [&](const RuntimeOptions& options) {
    Runtime runtime(model.graph, options);
    const Step step = runtime.compile({model.loss}, model.update);
    Floats seen;
    for (const int64_t batch : {128, 1, 0, 257, 129, 3, 600})
      seen.push_back(step(model.feeds(batch)).scalar(model.loss));
    std::ranges::copy(all_weights(runtime, model.graph), std::back_inserter(seen));
    return seen;
  };
  const Floats fused = train({.threads = 1});
  EXPECT_THAT(fused, near(train({.fuse = false}), 2e-4F));
  EXPECT_TRUE(train({.threads = 4}) == fused);
}

TEST(Tiles, KeepAttentionWeightsFromBeingStoredWhole) {
  Graph graph;
  constexpr int64_t kBatch = 512, kLength = 64;
  const Dense input = graph.input("x", {kLength, 2});
  const Dense x = dense("layer", input, 4);
  const Dense loss = mean(square(matmul(softmax(matmul(x, x, {.transpose_b = true})), x)));
  const Step step = Runtime(graph, {.threads = 1}).compile({loss}, optim::Sgd().minimize(loss));
  step({{input, Floats(kBatch * kLength * 2, 1)}});
  EXPECT_LT(step.planned_bytes(), kBatch * kLength * kLength * 4 / 4);
}

TEST(Tiles, KeepTheScoresOfAllPairsFromBeingStoredWhole) {
  Graph graph;
  constexpr int64_t kBatch = 4096;
  const Ids ids = graph.ids("ids");
  const Dense rows = lookup(graph.table("table", 1, 4, init::normal(1)), ids);
  const Dense loss = softmax_cross_entropy(matmul(tanh(rows), rows, {.transpose_b = true}), positions(ids, 0));
  const Step step = Runtime(graph, {.threads = 1}).compile({loss}, optim::Sgd().minimize(loss));
  EXPECT_NEAR(step({{ids, Ints(kBatch)}}).scalar(loss), std::log(kBatch), 1e-4);
  EXPECT_LT(step.planned_bytes(), kBatch * kBatch * 4 / 4);
}

TEST(Tiles, LargeSumsHaveFewPartialSumsAtAnySize) {
  Graph graph;
  const Dense input = graph.input("x", {Dim::symbol("width")});
  const Dense x = relu(input);
  const Dense products = matmul(x, x, {.transpose_a = true});
  const Step step = Runtime(graph, {.threads = 2}).compile({products});
  ASSERT_EQ(occurrences(to_text(step.graph()), " in region "), 2);
  constexpr int64_t kBatch = 1200;
  for (const int64_t width : {1100, 3}) {
    const Tensor<float> sums = step({{input, Floats(kBatch * width, 1), {kBatch, width}}}).tensor(products);
    EXPECT_TRUE(sums.values == Floats(width * width, kBatch));
  }
  // The sum, a term for each thread, and 16 MiB of partial sums.
  EXPECT_LT(step.planned_bytes(), 3 * 1100 * 1100 * 4 + (18 << 20));
}

TEST(Tiles, TheGradientsOfSlicesAreAddedInPlace) {
  for (const AggregationMethod method : kMethods) {
    for (const int axis : {1, 2}) {
      Graph graph;
      const Dense x = graph.input("x", {6, 6});
      Dense loss = sum(x) + sum(square(slice(x, axis, -2, 2)));
      float factor = 0;
      for (const Dense& part : unstack(x, axis)) loss = loss + sum(square(part)) * ++factor;
      const auto gradient = gradients(loss, {x}, method)[0].as<Dense>();
      const Step step = Runtime(graph).compile({gradient});
      EXPECT_LE(occurrences(to_text(step.graph()), "= pad("), method == AggregationMethod::TREE ? 4 : 1);
      std::mt19937 random(axis);
      const Floats values = random_floats(size_t{300} * 36, random);
      Floats expected(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        const auto position = static_cast<float>((axis == 1 ? i / 6 : i) % 6);
        expected[i] = 1 + 2 * values[i] * (position + 1 + (position >= 4 ? 1.0F : 0.0F));
      }
      EXPECT_THAT(step({{x, values}}).tensor(gradient).values, near(expected));
    }
  }
}

TEST(Tiles, AnErrorNamesABadElementByItsPlaceInTheBatch) {
  Graph graph;
  const Ids ids = graph.ids("ids", {3});
  const Dense labels = graph.input("labels");
  const Dense rows = lookup(graph.table("table", 5, 2, init::zeros()), ids);
  const Dense loss = logistic_loss(sum(sum(tanh(rows), 1), 1), labels);
  for (const int threads : {1, 3}) {
    const Step step = Runtime(graph, {.threads = threads}).compile({loss}, optim::Sgd().minimize(loss));
    Ints bad_ids(3000);
    Floats bad_labels(1000);
    bad_ids[3 * 700 + 2] = 5;
    bad_labels[300] = 2;
    EXPECT_ERROR(step({{ids, bad_ids}, {labels, Floats(1000)}}), "ids[700, 2]");
    EXPECT_ERROR(step({{ids, Ints(3000)}, {labels, bad_labels}}), "labels[300]");
    EXPECT_NEAR(step({{ids, Ints(3000)}, {labels, Floats(1000)}}).scalar(loss), std::log(2), 1e-5);
  }
}

TEST(Tiles, ABadIdIsFoundInTheLongerOfTwoBags) {
  Graph graph;
  const Bags first = graph.bags("first"), second = graph.bags("second");
  const Table table = graph.table("table", 5, 2, init::zeros());
  const Dense scores = sum(tanh(bag_lookup(table, first) + bag_lookup(table, second)), 1);
  const Step step = Runtime(graph).compile({scores});
  const Ints one{0}, one_bag{0, 1}, three{0, 1, 5}, three_bag{0, 3};
  EXPECT_ERROR(step({{first, {three, three_bag}}, {second, {one, one_bag}}}), "first[0, 2]");
  EXPECT_ERROR(step({{first, {one, one_bag}}, {second, {three, three_bag}}}), "second[0, 2]");
}

}  // namespace
}  // namespace lacuna::test
