// Extreme values, masks, ties and randomness.
#include <algorithm>

#include "tests/support/simd_targets.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

Dense vector_of(Graph& graph, const Floats& values) { return graph.constant({std::ssize(values)}, values); }

Floats gradient_of(const Dense& loss, const Dense& x) { return evaluate(gradients(loss, {x}).front().as<Dense>()); }

TEST(Numerics, FunctionsAgreeWithTheCLibraryAtTheEdgesOfFloat) {
  const Floats edges{-kInf, -3e38F, -200,  -90, -30, -1e-20F, 0,    1e-42F, 1e-20F,
                     1e-4F, 30,     88.5F, 89,  200, 3e38F,   kInf, kNan};
  const std::vector<std::pair<Dense (*)(Dense, SourceLocation), double (*)(double)>> functions{
      {exp, [](double x) { return std::exp(x); }},
      {log, [](double x) { return std::log(x); }},
      {sqrt, [](double x) { return std::sqrt(x); }},
      {tanh, [](double x) { return std::tanh(x); }},
      {relu, [](double x) { return x < 0 ? 0 : x; }},
      {sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {softplus, [](double x) { return x > 100 ? x : std::log1p(std::exp(x)); }}};
  on_each_simd_target([&] {
    for (const auto& [op, reference] : functions) {
      Graph graph;
      const Dense y = op(vector_of(graph, edges), {});
      const Floats actual = evaluate(y);
      for (size_t i = 0; i < edges.size(); ++i) {
        const double exact = reference(edges[i]);
        const float expected = exact > std::numeric_limits<float>::max() ? kInf : static_cast<float>(exact);
        const float tolerance = std::isfinite(expected) ? std::abs(expected) * 1e-6F + 1e-44F : 0;
        EXPECT_THAT(actual[i], testing::NanSensitiveFloatNear(expected, tolerance)) << y.name() << " of " << edges[i];
      }
    }
  });
}

TEST(Numerics, GeluAndSiluAreAccurateOverTheWholeLine) {
  Floats xs{-3e38F, -1e20F, 1e20F, 3e38F};
  for (int i = -1500; i <= 1500; ++i) xs.push_back(static_cast<float>(i) / 100);
  on_each_simd_target([&] {
    Graph graph;
    const Dense x = vector_of(graph, xs);
    const Floats gelus = evaluate(nn::gelu(x)), silus = evaluate(nn::silu(x));
    for (size_t i = 0; i < xs.size(); ++i) {
      const double value = xs[i], tolerance = 4e-7 * std::max(1.0, value);
      ASSERT_NEAR(gelus[i], value * std::erfc(-value / std::sqrt(2.0)) / 2, tolerance) << value;
      ASSERT_NEAR(silus[i], value / (1 + std::exp(-value)), tolerance) << value;
    }
    for (const auto op : {nn::gelu, nn::silu}) {
      EXPECT_THAT(evaluate(op(vector_of(graph, {-kInf, kInf, kNan}), {})), near({0, kInf, kNan}));
      const Dense far = vector_of(graph, {-1e20F, 1e20F});
      EXPECT_EQ(gradient_of(sum(op(far, {})), far), (Floats{0, 1}));
    }
  });
}

TEST(Numerics, AbsAndClipAtTheirKinks) {
  Graph graph;
  const Dense x = vector_of(graph, {-2, -1, 0, 1, 2});
  EXPECT_EQ(gradient_of(sum(nn::abs(x)), x), (Floats{-1, -1, 0, 1, 1}));
  EXPECT_EQ(gradient_of(sum(nn::clip(x, -1, 1)), x), (Floats{0, 1, 1, 1, 0}));
  EXPECT_THAT(evaluate(nn::clip(vector_of(graph, {-kInf, kNan, kInf}), 0, kInf)), near({0, kNan, kInf}));
  EXPECT_ERROR(nn::clip(x, 1, -1), "clip: low must be at most high, but they are 1 and -1");
}

TEST(Numerics, SoftLabelsIgnoreMaskedClassesAndAreChecked) {
  Graph graph;
  const Dense logits = graph.constant({1, 3}, {-kInf, 1e4F, 1e4F});
  const Dense labels = graph.input("labels", {3});
  const Dense loss = nn::softmax_cross_entropy(logits, graph.constant({1, 3}, {0, 0.25, 0.75}));
  EXPECT_THAT(evaluate(loss), near({std::log(2.0F)}));
  EXPECT_THAT(gradient_of(loss, logits), near({0, 0.25, -0.25}));
  const Dense padding = graph.constant({1, 2}, {-kInf, -kInf});
  EXPECT_EQ(gradient_of(nn::softmax_cross_entropy(padding, graph.constant({1, 2}, {0, 0})), padding), (Floats{0, 0}));
  EXPECT_ERROR(evaluate(nn::softmax_cross_entropy(labels, labels), {{labels, Floats{0, 2, 1}}}),
               "probability 2 at labels[0, 1] is outside [0, 1]");
  EXPECT_ERROR(nn::softmax_cross_entropy(labels, graph.input("classes")), "shapes differ");
}

TEST(Numerics, LossesAreExactAtExtremeLogits) {
  Graph graph;
  const Dense logits = vector_of(graph, {1e30F, -1e30F, 1e4F, -1e4F});
  const Dense losses = logistic_loss(logits, vector_of(graph, {1, 0, 0, 1}), {.reduction = Reduction::NONE});
  EXPECT_EQ(evaluate(losses), (Floats{0, 0, 1e4F, 1e4F}));
  EXPECT_EQ(gradient_of(sum(losses), logits), (Floats{0, 0, 1, -1}));

  const Dense scores = graph.constant({2, 2}, {1e30F, -1e30F, 1e4F, -1e4F});
  const Dense entropies = softmax_cross_entropy(scores, positions(scores, 0), {.reduction = Reduction::NONE});
  EXPECT_EQ(evaluate(entropies), (Floats{0, 2e4F}));
  EXPECT_EQ(gradient_of(sum(entropies), scores), (Floats{0, 0, 1, -1}));
}

TEST(Numerics, LossesRefuseLabelsOutsideTheirRange) {
  Graph graph;
  const Dense label = graph.input("label");
  EXPECT_ERROR(evaluate(logistic_loss(label, label), {{label, Floats{1, -1}}}),
               "label -1 at label[1] is outside [0, 1]");
  const Ids category = graph.ids("category");
  const Dense logits = graph.input("logits", {2});
  EXPECT_ERROR(evaluate(softmax_cross_entropy(logits, category), {{logits, Floats{0, 0}}, {category, Ints{2}}}),
               "id 2 at category[0] is outside the 2 classes");
}

TEST(Numerics, AWeightedMeanWithNoWeightIsZero) {
  Graph graph;
  const Dense x = vector_of(graph, {1, 2});
  const Dense loss = squared_loss(x, 3 * x, {.weights = vector_of(graph, {0, 0})});
  EXPECT_EQ(evaluate(loss), Floats{0});
  EXPECT_EQ(gradient_of(loss, x), (Floats{0, 0}));
}

TEST(Numerics, AZeroWeightHidesAnInfiniteLossAndANegativeOneIsRefused) {
  Graph graph;
  const Dense weights = graph.shared_input("weights", {2});
  const Dense loss = squared_loss(vector_of(graph, {3, kInf}), vector_of(graph, {0, 0}), {.weights = weights});
  EXPECT_EQ(evaluate(loss, {{weights, Floats{2, 0}}}), Floats{9});
  EXPECT_ERROR(evaluate(loss, {{weights, Floats{1, -1}}}), "weight -1 at weights[1] is negative");
}

TEST(Numerics, MaximumAndMinimumKeepANanOnEitherSide) {
  Graph graph;
  const Dense a = vector_of(graph, {kNan, 1, 2});
  const Dense b = vector_of(graph, {1, kNan, 3});
  EXPECT_THAT(evaluate(concat({maximum(a, b), minimum(a, b)}, 0)), near({kNan, kNan, 3, kNan, kNan, 2}));
}

TEST(Numerics, AMaskHidesAnyLogitAndAWhollyMaskedRowIsZero) {
  Graph graph;
  const Dense logits = graph.constant({2, 3}, {kNan, 5, 5, 1, kInf, 3});
  const Dense weights = softmax(logits, {.mask = graph.constant({2, 3}, {0, 1, 1, 0, 0, 0})});
  EXPECT_EQ(evaluate(weights), (Floats{0, 0.5, 0.5, 0, 0, 0}));
  EXPECT_EQ(gradient_of(sum(weights * vector_of(graph, {9, 4, 0})), logits), (Floats{0, 1, -1, 0, 0, 0}));
}

TEST(Numerics, NormalisingARowOfZerosIsFinite) {
  Graph graph;
  const Dense x = graph.constant({1, 2}, {0, 0});
  EXPECT_EQ(evaluate(l2_normalize(x)), (Floats{0, 0}));
  EXPECT_EQ(evaluate(layer_norm("norm", x)), (Floats{0, 0}));
  EXPECT_THAT(gradient_of(sum(l2_normalize(x, {.epsilon = 0.25})), x), near({2, 2}));
}

TEST(Numerics, MaxKeepsANanAndSharesTheGradientOfATie) {
  on_each_simd_target([] {
    for (size_t at = 0; at < 38; at += 3) {
      Graph graph;
      Floats values(38, 1);
      values[at] = kNan;
      EXPECT_THAT(evaluate(reduce_max(vector_of(graph, values))), near({kNan}));
      EXPECT_TRUE(std::isnan(evaluate(reduce_max(graph.constant({2, 19}, values), 0))[at % 19]));
    }
  });
  Graph graph;
  const Dense x = vector_of(graph, {3, 1, 3});
  EXPECT_EQ(gradient_of(reduce_max(x), x), (Floats{0.5, 0, 0.5}));
}

TEST(Numerics, ALongSumKeepsItsAccuracy) {
  Graph graph;
  const Dense x = graph.input("x");
  // Added one by one in float32, these come to a mean of 0.0962.
  EXPECT_THAT(evaluate(mean(x), {{x, Floats(4'000'000, 0.1F)}}), near({0.1F}, 1e-6F));
}

TEST(TopK, BreaksTiesByIndexAndRanksNanFirst) {
  Graph graph;
  const TopK best = top_k(vector_of(graph, {2, 7, 2, kNan, 7, 2}), 4);
  EXPECT_EQ(Runtime(graph).compile({best.indices})().tensor(best.indices).values, (Ints{3, 1, 4, 0}));
}

TEST(StopGradient, KeepsTheValueAndBlocksTheGradient) {
  Graph graph;
  const Dense x = graph.input("x");
  const Dense y = x * stop_gradient(x);
  const auto gradient = gradients(sum(y), {x}).front().as<Dense>();
  EXPECT_EQ(evaluate(y, {{x, Floats{2, 3}}}), (Floats{4, 9}));
  EXPECT_EQ(evaluate(gradient, {{x, Floats{2, 3}}}), (Floats{2, 3}));
  EXPECT_EQ(evaluate(gradient, {{x, Floats{}}}), Floats{});
}

TEST(Dropout, DrawsAnewForEachStepNodeAndSeedButNotForEachTarget) {
  Graph graph;
  const Dense x = graph.input("x");
  const Dense first = dropout(x, 0.25);
  const Dense second = dropout(x, 0.25);
  const auto gradient = gradients(sum(first), {x}).front().as<Dense>();
  const Floats ones(40'003, 1);
  const auto step_for = [&](uint64_t seed) {
    return Runtime(graph, {.seed = seed}).compile({first, second, gradient}, {});
  };
  const auto both_dropped = [&](const Floats& a, const Floats& b) {
    double count = 0;
    for (size_t i = 0; i < a.size(); ++i) count += a[i] == 0 && b[i] == 0 ? 1 : 0;
    return count / static_cast<double>(a.size());
  };

  const Step step = step_for(1);
  const Result result = step({{x, ones}});
  const Floats& mask = result.tensor(first).values;
  EXPECT_TRUE(std::ranges::all_of(mask, [](float value) { return value == 0 || value == 4.0F / 3; }));
  EXPECT_NEAR(both_dropped(mask, mask), 0.25, 0.01);
  EXPECT_TRUE(result.tensor(gradient).values == mask);
  EXPECT_NEAR(both_dropped(mask, result.tensor(second).values), 0.0625, 0.005);
  EXPECT_NEAR(both_dropped(mask, step({{x, ones}}).tensor(first).values), 0.0625, 0.005);
  EXPECT_NEAR(both_dropped(mask, step_for(2)({{x, ones}}).tensor(first).values), 0.0625, 0.005);
  on_each_simd_target([&] { EXPECT_TRUE(step_for(1)({{x, ones}}).tensor(first).values == mask); });
}

}  // namespace
}  // namespace lacuna::test
