#include "models/serve/scoring.h"

#include <lacuna/optim/metrics.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>

namespace lacuna::models {

namespace {

/// `values` has equally many for each label.
template <class T>
std::vector<T> of_labelled_rows(std::span<const T> values, std::span<const float> labels) {
  const size_t width = values.size() / labels.size();
  std::vector<T> kept;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::isnan(labels[i / width])) kept.push_back(values[i]);
  }
  return kept;
}

}  // namespace

bool are_finite(std::span<const float> outputs) {
  return std::ranges::all_of(outputs, [](float output) { return std::isfinite(output); });
}

void require_finite_outputs(std::span<const float> outputs) {
  if (!are_finite(outputs)) throw NonFiniteError("the model's weights give a score that is not finite");
}

double prediction_from(float output, io::Task task, double scale) {
  if (task == io::Task::RANKING) return output;
  return task == io::Task::REGRESSION ? output * scale : 1 / (1 + std::exp(-static_cast<double>(output)));
}

double log_of_total(std::span<const float> logits, size_t skipped) {
  double largest = -HUGE_VAL, total = 0;
  for (size_t i = 0; i < logits.size(); ++i) largest = i == skipped ? largest : std::max<double>(largest, logits[i]);
  for (size_t i = 0; i < logits.size(); ++i) total += i == skipped ? 0 : std::exp(logits[i] - largest);
  return largest + std::log(total);
}

void append_probabilities(std::span<const float> logits, std::vector<double>& probabilities) {
  const double logarithm = log_of_total(logits);
  for (const float logit : logits) probabilities.push_back(std::exp(logit - logarithm));
}

void ScoreKeeper::add(std::span<const float> outputs, std::span<const float> labels, std::span<const float> weights,
                      std::span<const std::string_view> groups) {
  if (std::ranges::none_of(labels, [](float label) { return std::isnan(label); }))
    return add_labelled(outputs, labels, weights, groups);
  add_labelled(of_labelled_rows(outputs, labels), of_labelled_rows(labels, labels), of_labelled_rows(weights, labels),
               of_labelled_rows(groups, labels));
}

void ScoreKeeper::add_labelled(std::span<const float> outputs, std::span<const float> labels,
                               std::span<const float> weights, std::span<const std::string_view> groups) {
  scores_.examples += std::ssize(labels);
  const double weight =
      weights.empty() ? static_cast<double>(labels.size()) : std::accumulate(weights.begin(), weights.end(), 0.0);
  if (weight == 0) return;
  sums_[WEIGHT] += weight;
  if (scores_.task == io::Task::MULTICLASS) return add_classes(outputs, labels, weights);
  std::vector<float> predictions(outputs.size());
  std::ranges::transform(outputs, predictions.begin(),
                         [&](float output) { return prediction_from(output, scores_.task, scale_); });
  for (size_t i = 0; i < labels.size(); ++i) {
    const double row_weight = weights.empty() ? 1 : weights[i];
    sums_[PREDICTION] += row_weight * predictions[i];
    sums_[LABEL] += row_weight * labels[i];
    if (labels[i] < 0) sums_[BELOW_ZERO] += row_weight;
  }
  if (scores_.task == io::Task::REGRESSION) {
    sums_[LOSS] += weight * std::pow(metrics::rmse(predictions, labels, weights), 2);
    sums_[ABSOLUTE_ERROR] += weight * metrics::mean_absolute_error(predictions, labels, weights);
    return;
  }
  // A row whose label is a fraction counts as a positive and a negative, which share its weight.
  std::vector<detail::ScoredExample> examples;
  std::vector<GroupedExample> grouped;
  std::vector<float> probabilities, classes, shares;
  for (size_t i = 0; i < labels.size(); ++i) {
    for (const float signed_share : {labels[i], labels[i] - 1}) {
      const float signed_weight = signed_share * (weights.empty() ? 1 : weights[i]);
      if (signed_weight == 0) continue;
      examples.push_back({outputs[i], signed_weight});
      if (!groups.empty() && !groups[i].empty()) grouped.push_back({group_names_.add(groups[i]), examples.back()});
      probabilities.push_back(predictions[i]);
      classes.push_back(signed_weight > 0 ? 1 : 0);
      shares.push_back(std::abs(signed_weight));
    }
  }
  sums_[LOSS] += weight * metrics::log_loss(probabilities, classes, shares);
  ranked_.append(examples);
  grouped_.append(grouped);
}

void ScoreKeeper::add_classes(std::span<const float> outputs, std::span<const float> labels,
                              std::span<const float> weights) {
  const size_t classes = outputs.size() / labels.size();
  for (size_t i = 0; i < labels.size(); ++i) {
    const std::span<const float> logits = outputs.subspan(i * classes, classes);
    const auto right = logits.begin() + static_cast<int64_t>(labels[i]);
    const double weight = weights.empty() ? 1 : weights[i];
    sums_[LOSS] += weight * (log_of_total(logits) - *right);
    sums_[RIGHT] += std::ranges::max_element(logits) == right ? weight : 0;
  }
}

std::optional<detail::CurveAreas> ScoreKeeper::areas_of_all(const detail::Ranks& ranks) const {
  io::Spool<detail::ScoredExample> all;
  ranks.stream<detail::ScoredExample>(
      "scores", ranked_.values, detail::Ranks::To::RANK_0,
      [&](int /*from*/, std::span<const detail::ScoredExample> piece) { all.append(piece); });
  all.finish();
  const detail::CurveAreas areas =
      ranks.from_each("AUC", detail::areas_by_sorting(all.values).value_or(detail::CurveAreas{-1, -1})).front();
  return areas.auc < 0 ? std::nullopt : std::optional(areas);
}

Scores ScoreKeeper::finish(const detail::Ranks* ranks) {
  if (ranks != nullptr) {
    ranks->add_up<int64_t>("examples", {&scores_.examples, 1});
    ranks->add_up<double>("sums of scores", sums_);
  }
  if (sums_[WEIGHT] == 0) {
    scores_.loss = std::numeric_limits<double>::quiet_NaN();
    return scores_;
  }
  scores_.loss = sums_[LOSS] / sums_[WEIGHT];
  if (scores_.task == io::Task::MULTICLASS) scores_.accuracy = sums_[RIGHT] / sums_[WEIGHT];
  if (scores_.task == io::Task::REGRESSION) {
    scores_.loss = std::sqrt(scores_.loss);
    scores_.mean_absolute_error = sums_[ABSOLUTE_ERROR] / sums_[WEIGHT];
  }
  if (sums_[LABEL] > 0 && sums_[BELOW_ZERO] == 0) scores_.calibration = sums_[PREDICTION] / sums_[LABEL];
  ranked_.finish();
  if (const auto areas = ranks != nullptr ? areas_of_all(*ranks) : detail::areas_by_sorting(ranked_.values)) {
    scores_.auc = areas->auc;
    scores_.average_precision = areas->average_precision;
  }
  score_groups();
  return scores_;
}

void ScoreKeeper::score_groups() {
  grouped_.finish();
  const std::span<GroupedExample> all = grouped_.values;
  std::ranges::sort(all, {}, &GroupedExample::group);
  double total = 0;
  double counted_weight = 0;
  std::vector<detail::ScoredExample> members;
  for (size_t i = 0; i < all.size(); members.clear()) {
    double weight = 0;
    for (const int32_t group = all[i].group; i < all.size() && all[i].group == group; ++i) {
      members.push_back(all[i].example);
      weight += std::abs(all[i].example.signed_weight);
    }
    ++scores_.groups;
    if (const std::optional<detail::CurveAreas> areas = detail::areas_by_sorting(members)) {
      ++scores_.groups_with_both_classes;
      total += weight * areas->auc;
      counted_weight += weight;
    }
  }
  if (counted_weight > 0) scores_.group_auc = total / counted_weight;
}

}  // namespace lacuna::models

namespace lacuna::detail {

namespace {

/// Every field but the label's name and the further labels.
auto plain_fields_of(auto& scores) {
  return std::tie(scores.task, scores.examples, scores.loss, scores.auc, scores.accuracy, scores.ranking,
                  scores.group_auc, scores.groups, scores.groups_with_both_classes, scores.average_precision,
                  scores.calibration, scores.mean_absolute_error, scores.own_loss, scores.loss_type);
}

}  // namespace

void Kept<models::Scores>::put(const models::Scores& scores, Message& message) {
  std::apply([&](const auto&... field) { (message.put(field), ...); }, plain_fields_of(scores));
  message.put_text(scores.label);
  message.put(std::ssize(scores.more_labels));
  for (const models::Scores& more : scores.more_labels) put(more, message);
}

models::Scores Kept<models::Scores>::take(Reader& message) {
  models::Scores scores;
  std::apply([&]<class... T>(T&... field) { ((field = message.get<T>()), ...); }, plain_fields_of(scores));
  scores.label = message.take_text();
  for (auto left = message.get<int64_t>(); left > 0; --left) scores.more_labels.push_back(take(message));
  return scores;
}

}  // namespace lacuna::detail
