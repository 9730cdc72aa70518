#include "models/tabular/label_shape.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/network/amounts.h"

namespace lacuna::models {
namespace {

std::vector<float> limited_labels(std::span<const float> labels) {
  std::vector<float> copy(labels.begin(), labels.end());
  LabelRange(labels).limit(copy);
  return copy;
}

double standard_moment(std::span<const float> labels, const Spread& spread, int power) {
  double total = 0;
  for (const float label : labels) total += std::pow((label - spread.mean) / spread.deviation, power);
  return total / static_cast<double>(labels.size());
}

/// The median, and twice the mean distance from it. Most errors are then below 1, where Huber's loss is a square.
Spread spread_around_median(std::vector<float> labels) {
  Spread spread{number_of_rank(labels, std::ssize(labels) / 2), 0};
  for (const float label : labels)
    spread.deviation += 2 * std::abs(label - spread.mean) / static_cast<double>(labels.size());
  return spread;
}

Loss loss_for_long_tail(const std::vector<float>& labels, bool is_never_negative) {
  constexpr double kLeastVariation = 0.3, kMostLean = 0.1;
  // Labels that differ by a small part of their size would have nearly equal logarithms.
  const Spread spread = spread_of(labels), middle = spread_around_median(labels);
  if (is_never_negative && spread.deviation > kLeastVariation * spread.mean) return Loss::TWEEDIE;
  // With a tail on one side only, Huber's loss would miss the mean.
  return std::abs(spread.mean - middle.mean) < kMostLean * middle.deviation ? Loss::HUBER : Loss::SQUARED;
}

}  // namespace

void choose_loss(std::span<const float> labels, std::optional<Loss> wanted, ModelSpec& spec) {
  // An exponential law has the first, and a Laplace law half of the second.
  constexpr double kMostSkewness = 2, kMostKurtosis = 12;
  const bool is_never_negative = std::ranges::min(labels) >= 0;
  spec.loss = wanted.value_or(Loss::SQUARED);
  if (const Spread all = spread_of(labels); !wanted && all.deviation > 0) {
    spec.has_long_tail = is_never_negative ? standard_moment(labels, all, 3) > kMostSkewness
                                           : standard_moment(labels, all, 4) > kMostKurtosis;
    if (spec.has_long_tail) spec.loss = loss_for_long_tail(limited_labels(labels), is_never_negative);
  }
  check_labels(labels, spec.loss);
  spec.has_floor = is_never_negative && !has_log_link(spec.loss);
}

Spread spread_for_loss(std::span<const float> labels, const ModelSpec& spec) {
  const std::vector<float> most = limited_labels(labels);
  if (spec.loss == Loss::ABSOLUTE || spec.loss == Loss::HUBER) return spread_around_median(most);
  const Spread spread = spread_of(most);
  return {has_log_link(spec.loss) && spread.mean == 0 ? 1 : spread.mean, spread.deviation};
}

void check_labels(std::span<const float> labels, Loss loss) {
  if (!has_log_link(loss) || labels.empty() || std::ranges::min(labels) >= 0) return;
  throw Error(fmt::format("the {} loss takes no negative label, such as {}; train a new model with another {{.loss}}",
                          kLossNames[static_cast<size_t>(loss)], std::ranges::min(labels)));
}

}  // namespace lacuna::models
