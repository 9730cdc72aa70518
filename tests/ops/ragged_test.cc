// What the table of layers cannot show: errors, random ops, extreme values and the cost of a long sequence.
#include <numeric>

#include "tests/support/support.h"

namespace lacuna::test {
namespace {

#define EXPECT_ERROR_ON_THIS_LINE(statement, text) \
  EXPECT_ERROR(statement, "ragged_test.cc:" + std::to_string(__LINE__) + ": " text)

class Ragged : public testing::Test {
 protected:
  /// A step that has an update, so that dropout and noise are on.
  Floats in_training(const Dense& value, const std::vector<Feed>& feeds) {
    return Runtime(graph).compile({value}, {})(feeds).tensor(value).values;
  }

  Graph graph;
  Bags seen = graph.bags("seen"), other = graph.bags("other");
  Table items = graph.table("items", 9, 6, init::normal(1));
  Dense x = lookup(items, seen), row = graph.input("row", {6}), times = graph.input_along("times", seen);
  Ids place = graph.ids("place");
  const Ints ids{1, 2, 3, 4}, offsets{0, 3, 3, 4};
};

TEST_F(Ragged, AWrongShapeNamesTheOpAndTheLine) {
  EXPECT_ERROR_ON_THIS_LINE(ragged::mean(row), "ragged::mean: the first axis must be ragged");
  EXPECT_ERROR_ON_THIS_LINE(ragged::repeat(x, seen), "ragged::repeat: there must be a row for each bag");
  EXPECT_ERROR_ON_THIS_LINE(ragged::weights(seen), "ragged::weights: the bags have no weights");
  EXPECT_ERROR_ON_THIS_LINE(x + lookup(items, other), "add: shapes do not broadcast");
  EXPECT_ERROR_ON_THIS_LINE(x * row, "multiply: shapes do not broadcast");
  EXPECT_ERROR_ON_THIS_LINE(cumsum(x, 0), "cumsum: the sum would run on from one example into the next");
  EXPECT_ERROR_ON_THIS_LINE(nn::self_attention("a", x, {.heads = 4}), "self_attention: a width of 6 cannot");
  EXPECT_ERROR_ON_THIS_LINE(nn::attention(x, x, lookup(items, other)), "attention: shapes differ");
  EXPECT_ERROR_ON_THIS_LINE(nn::gru("g", times, 3), "gru: x must be [ids, width]");
  EXPECT_ERROR_ON_THIS_LINE(nn::target_attention("t", x, x), "target_attention: the target must be");
  EXPECT_ERROR_ON_THIS_LINE(gather_at(x, ragged::ids(other)), "gather_at: there must be one position for each");
  EXPECT_ERROR_ON_THIS_LINE(nn::full_softmax_loss(x, items, place), "full_softmax_loss: there must be one label");
  EXPECT_ERROR_ON_THIS_LINE(nn::bpr_loss(times, row), "bpr_loss: the negatives must have the shape");
  EXPECT_ERROR_ON_THIS_LINE(nn::field_pairs(std::vector{row}), "field_pairs: ");
}

TEST_F(Ragged, AWrongLengthOrPositionFailsTheStep) {
  EXPECT_ERROR(evaluate(ragged::sum(times), {{seen, {ids, offsets}}, {times, Floats{1, 2, 3}}}),
               "3 values were given, not 4; feed \"seen\" made seen.ids = 4");
  EXPECT_ERROR(evaluate(gather_at(x, place), {{seen, {ids, offsets}}, {place, Ints{-3, 5, 1}}}),
               "gather_at: position 1 at place[2] is outside a sequence of 1");
  EXPECT_ERROR(evaluate(x, {{seen, {Ints{1, 2, 9, 4}, offsets}}}), "id 9 at seen/ids[2] is outside table \"items\"");
  EXPECT_ERROR(
      evaluate(softmax_cross_entropy(row, place, {.ignored_label = -1}), {{row, Floats(12)}, {place, Ints{-1, -2}}}),
      "id -2 at place/");
}

TEST_F(Ragged, ArithmeticOnIdsFailsWhereNoIdIsRight) {
  const auto of = [&](const Ids& result, int64_t id) { return evaluate(to_floats(result), {{place, Ints{1, id}}}); };
  EXPECT_ERROR(of(place + 1, INT64_MAX), "9223372036854775807 + 1 at add_ids[1] overflows 64 bits");
  EXPECT_ERROR(of(place / -1, INT64_MIN), "overflows 64 bits");
  EXPECT_ERROR(of(7 % place, 0), "7 % 0 at remainder_of_ids[1] divides by zero");
  EXPECT_ERROR(of(to_ids(1 / to_floats(place)), 0), "inf at divide[1] cannot be an id");
  EXPECT_THAT(of(place % -1, INT64_MIN), near({0, 0}));
}

TEST_F(Ragged, TheSineOfATimeInSecondsIsRight) {
  const Floats angles{0.5F, 38'999, -39'001, 1.7e9F, kInf, kNan};
  const Dense angle = graph.input("angle");
  Floats sines, cosines;
  for (const double one : angles) {
    sines.push_back(static_cast<float>(std::sin(one)));
    cosines.push_back(static_cast<float>(std::cos(one)));
  }
  EXPECT_THAT(evaluate(sin(angle), {{angle, angles}}), near(sines, 1e-6F));
  EXPECT_THAT(evaluate(cos(angle), {{angle, angles}}), near(cosines, 1e-6F));
}

TEST_F(Ragged, ExtremeLogitsStayFinite) {
  EXPECT_THAT(evaluate(ragged::softmax(times), {{seen, {ids, offsets}}, {times, Floats{1e30F, -kInf, 1e30F, -kInf}}}),
              near({0.5, 0, 0.5, 0}));
  const Dense query = graph.input("query", {1});
  const Dense losses =
      nn::full_softmax_loss(query, graph.constant({3, 1}, {-1, 0, 1}), place,
                            {.bias = graph.constant({3}, {0, -kInf, 0}), .reduction = Reduction::NONE});
  EXPECT_THAT(evaluate(losses, {{query, Floats{1e6, -1e6, 0}}, {place, Ints{0, 0, 2}}}),
              near({2e6, 0, std::log(2.0F)}));
}

TEST_F(Ragged, NoiseIsNormalInTrainingAndAbsentInEvaluation) {
  constexpr int64_t kCount = 60'000;
  const Dense noisy = nn::gaussian_noise(row, 2);
  EXPECT_THAT(evaluate(noisy, {{row, Floats(6, 1)}}), testing::Each(1));
  const Floats drawn = in_training(noisy, {{row, Floats(kCount, 1)}});
  for (const double deviations : {-2.5, -1.0, 0.0, 0.5, 2.0}) {
    const auto below =
        static_cast<double>(std::ranges::count_if(drawn, [&](float one) { return one < 1 + 2 * deviations; }));
    EXPECT_NEAR(below / kCount, std::erfc(-deviations / std::sqrt(2)) / 2, 0.006);
  }
}

TEST_F(Ragged, AttentionDropsItsShareOfWeightsAndItsGradientDropsTheSame) {
  // With equal scores and values that are rows of the identity, the output is the weights.
  constexpr int64_t kLength = 100;
  Floats identity(kLength * kLength);
  for (int64_t i = 0; i < kLength; ++i) identity[i * kLength + i] = 1;
  const Dense values = graph.input_along("values", seen, {kLength});
  const Dense weights = nn::attention(stop_gradient(values) * 0, stop_gradient(values), values, {.dropout = 0.25});
  const auto gradient = gradients(sum(weights * stop_gradient(values)), {values})[0].as<Dense>();
  const Ints many(kLength), one_bag{0, kLength};
  const std::vector<Feed> feeds{{seen, {many, one_bag}}, {values, identity}};
  EXPECT_THAT(evaluate(weights, feeds), near(Floats(identity.size(), 0.01F)));
  const Floats dropped = in_training(weights, feeds);
  EXPECT_NEAR(std::ranges::count(dropped, 0), 2500, 150);
  EXPECT_NEAR(std::reduce(dropped.begin(), dropped.end()), kLength, 2);
  EXPECT_THAT(in_training(transpose(gradient), feeds), near(dropped));
}

TEST_F(Ragged, ASampledSoftmaxEstimatesTheFullOne) {
  const nn::RetrievalLossOptions each{.reduction = Reduction::NONE};
  const NegativeSampler sampler({1, 2, 3, 4, 5, 6, 7, 8, 90});
  const std::vector<Feed> feeds{{row, Floats{1, 0, 0, 0, -1, 0, 0, 0.5, 0, 1, 0, 0}}, {place, Ints{0, 8}}};
  EXPECT_THAT(evaluate(nn::sampled_softmax_loss(row, items, place, sampler, 100'000, each), feeds),
              near(evaluate(nn::full_softmax_loss(row, items, place, each), feeds), 0.02F));
}

TEST_F(Ragged, MemoryFollowsTheIdsAndNotTheLongestSequence) {
  const Dense loss = sum(nn::self_attention("a", nn::perceptron("p", x, {64, 64}), {.causal = true}));
  const Update update = optim::Sgd({.learning_rate = 1e-9}).minimize(loss);
  const auto planned = [&](const Ints& lengths) {
    Ints ends{0};
    std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(ends));
    const Step step = Runtime(graph, {.threads = 1}).compile({}, update);
    step({{seen, {Ints(ends.back()), ends}}});
    return step.planned_bytes();
  };
  Ints lengths(500, 4);
  const int64_t short_ones = planned(lengths);
  lengths[250] = 1000;
  EXPECT_LT(planned(lengths), 1.5 * static_cast<double>(short_ones + planned({1000})));
}

TEST_F(Ragged, AFullSoftmaxStoresNoLogits) {
  const Table many = graph.table("many", 5000, 6, init::normal(1));
  const Step step = Runtime(graph).compile({}, optim::Sgd().minimize(nn::full_softmax_loss(row, many, place)));
  step({{row, Floats(6000)}, {place, Ints(1000)}});
  EXPECT_LT(step.planned_bytes(), 5000 * 1000 * 4 / 20);
}

}  // namespace
}  // namespace lacuna::test
