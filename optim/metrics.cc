#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/optim/metrics.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <unordered_map>
#include <vector>

#include "optim/auc.h"

namespace lacuna::metrics {
namespace {

[[noreturn]] void refuse(std::string_view metric, std::string_view problem) {
  throw Error(fmt::format("{}: {}", metric, problem));
}

template <class Valid>
void check_each(std::string_view metric, std::string_view what, std::span<const float> values, std::string_view wanted,
                const Valid& valid) {
  const auto bad = std::ranges::find_if_not(values, valid);
  if (bad != values.end())
    refuse(metric, fmt::format("{}[{}] is {}, not {}", what, bad - values.begin(), *bad, wanted));
}

bool is_number(float value) { return !std::isnan(value); }
bool is_probability(float value) { return value >= 0 && value <= 1; }
bool is_weight(float value) { return std::isfinite(value) && value >= 0; }

void check_examples(std::string_view metric, std::span<const float> predictions, std::span<const float> labels,
                    std::span<const float> weights) {
  if (predictions.size() != labels.size() || (!weights.empty() && weights.size() != labels.size())) {
    refuse(metric, fmt::format("there are {} predictions, {} labels and {} weights", predictions.size(), labels.size(),
                               weights.size()));
  }
  check_each(metric, "predictions", predictions, "a number", is_number);
  check_each(metric, "labels", labels, "a number", is_number);
  check_each(metric, "weights", weights, "finite and at least 0", is_weight);
}

template <class Loss>
double weighted_mean(std::string_view metric, size_t count, std::span<const float> weights, const Loss& loss) {
  double total = 0;
  double total_weight = 0;
  for (size_t i = 0; i < count; ++i) {
    const double weight = weights.empty() ? 1 : weights[i];
    if (weight > 0) total += weight * loss(i);
    total_weight += weight;
  }
  if (total_weight == 0) refuse(metric, "there are no examples with any weight");
  return total / total_weight;
}

/// The gain of each distinct relevant item.
std::unordered_map<int64_t, double> gains_by_item(std::string_view metric, std::span<const int64_t> relevant, int64_t k,
                                                  std::span<const float> gains) {
  if (k < 1) refuse(metric, fmt::format("k must be at least 1, not {}", k));
  if (relevant.empty()) refuse(metric, "there are no relevant items");
  if (!gains.empty() && gains.size() != relevant.size()) {
    refuse(metric, fmt::format("there are {} gains for {} relevant items", gains.size(), relevant.size()));
  }
  check_each(metric, "gains", gains, "finite and at least 0", is_weight);
  std::unordered_map<int64_t, double> by_item;
  for (size_t i = 0; i < relevant.size(); ++i) by_item.emplace(relevant[i], gains.empty() ? 1 : gains[i]);
  return by_item;
}

std::span<const int64_t> first_k(std::span<const int64_t> ranked, int64_t k) {
  return ranked.first(std::min(k, std::ssize(ranked)));
}

double discounted_sum(const std::vector<double>& gains) {
  double total = 0;
  for (size_t i = 0; i < gains.size(); ++i) total += gains[i] / std::log2(static_cast<double>(i + 2));
  return total;
}

detail::CurveAreas checked_areas(std::string_view metric, std::span<const float> scores, std::span<const float> labels,
                                 std::span<const float> weights) {
  check_examples(metric, scores, labels, weights);
  check_each(metric, "labels", labels, "0 or 1", [](float label) { return label == 0 || label == 1; });
  std::vector<detail::ScoredExample> examples = detail::scored_examples(scores, labels, weights);
  const std::optional<detail::CurveAreas> areas = detail::areas_by_sorting(examples);
  if (!areas) refuse(metric, "it needs both a positive and a negative example");
  return *areas;
}

}  // namespace

double auc(std::span<const float> scores, std::span<const float> labels, std::span<const float> weights) {
  return checked_areas("auc", scores, labels, weights).auc;
}

double average_precision(std::span<const float> scores, std::span<const float> labels, std::span<const float> weights) {
  return checked_areas("average_precision", scores, labels, weights).average_precision;
}

double log_loss(std::span<const float> probabilities, std::span<const float> labels, std::span<const float> weights) {
  check_examples("log_loss", probabilities, labels, weights);
  check_each("log_loss", "probabilities", probabilities, "from 0 to 1; take the sigmoid of logits", is_probability);
  check_each("log_loss", "labels", labels, "from 0 to 1", is_probability);
  return weighted_mean("log_loss", labels.size(), weights, [&](size_t i) {
    constexpr double kMargin = 1e-7;
    const double p = std::clamp<double>(probabilities[i], kMargin, 1 - kMargin);
    return -(labels[i] * std::log(p) + (1.0 - labels[i]) * std::log1p(-p));
  });
}

double rmse(std::span<const float> predictions, std::span<const float> labels, std::span<const float> weights) {
  check_examples("rmse", predictions, labels, weights);
  return std::sqrt(weighted_mean("rmse", labels.size(), weights, [&](size_t i) {
    const double error = static_cast<double>(predictions[i]) - labels[i];
    return error * error;
  }));
}

double mean_absolute_error(std::span<const float> predictions, std::span<const float> labels,
                           std::span<const float> weights) {
  check_examples("mean_absolute_error", predictions, labels, weights);
  return weighted_mean("mean_absolute_error", labels.size(), weights,
                       [&](size_t i) { return std::abs(static_cast<double>(predictions[i]) - labels[i]); });
}

double recall_at_k(std::span<const int64_t> ranked, std::span<const int64_t> relevant, int64_t k) {
  auto unfound = gains_by_item("recall_at_k", relevant, k, {});
  const size_t total = unfound.size();
  for (const int64_t item : first_k(ranked, k)) unfound.erase(item);
  return static_cast<double>(total - unfound.size()) / static_cast<double>(total);
}

double ndcg_at_k(std::span<const int64_t> ranked, std::span<const int64_t> relevant, int64_t k,
                 std::span<const float> gains) {
  auto unfound = gains_by_item("ndcg_at_k", relevant, k, gains);
  std::vector<double> best(unfound.size());
  std::ranges::transform(unfound, best.begin(), [](const auto& entry) { return entry.second; });
  std::sort(best.begin(), best.end(), std::greater());
  best.resize(std::min(k, std::ssize(best)));
  if (best.front() == 0) refuse("ndcg_at_k", "every gain is zero");

  std::vector<double> earned;
  for (const int64_t item : first_k(ranked, k)) {
    const auto entry = unfound.extract(item);
    earned.push_back(entry ? entry.mapped() : 0);
  }
  return discounted_sum(earned) / discounted_sum(best);
}

}  // namespace lacuna::metrics
