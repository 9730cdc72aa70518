#include "models/serve/scoring.h"

#include <fmt/format.h>
#include <lacuna/optim/metrics.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/text/text.h"
#include "models/tabular/model_size.h"

namespace lacuna::models {

namespace {

/// log(sum(exp(logits)))
double log_of_total(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return largest + std::log(total);
}

}  // namespace

int64_t scoring_batch_size(const ModelSpec& spec, const io::Schema& schema) {
  constexpr int64_t kWeightsInBatch = 1 << 19;
  constexpr int64_t kIdsInBag = 64;
  return 1 + kWeightsInBatch / std::max({kDefaultDim, spec.dim, output_count(schema)}) /
                 (schema.ids_per_example() + (schema.has_bags() ? kIdsInBag : 0));
}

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

void append_probabilities(std::span<const float> logits, std::vector<double>& probabilities) {
  const double logarithm = log_of_total(logits);
  for (const float logit : logits) probabilities.push_back(std::exp(logit - logarithm));
}

std::string Scores::describe() const {
  if (ranking) {
    return fmt::format("recall@10 {:.4f}, NDCG@10 {:.4f} (popularity: {:.4f}, {:.4f}), NDCG@100 {:.4f}",
                       ranking->recall_at_10, ranking->ndcg_at_10, ranking->popularity_recall_at_10,
                       ranking->popularity_ndcg_at_10, ranking->ndcg_at_100);
  }
  if (task == io::Task::REGRESSION) return fmt::format("RMSE {:.4g}", loss);
  std::string text = (auc ? fmt::format("AUC {:.4f}, ", *auc) : "") + fmt::format("log loss {:.4f}", loss);
  if (accuracy) text = fmt::format("accuracy {:.4f}, {}", *accuracy, text);
  if (group_auc) {
    text += fmt::format(", AUC within groups {:.4f} ({} of {} have both classes)", *group_auc, groups_with_both_classes,
                        io::counted(groups, "group"));
  }
  return text;
}

void ScoreKeeper::add(std::span<const float> outputs, std::span<const float> labels, std::span<const float> weights,
                      std::span<const std::string_view> groups) {
  scores_.examples += std::ssize(labels);
  const double weight =
      weights.empty() ? static_cast<double>(labels.size()) : std::accumulate(weights.begin(), weights.end(), 0.0);
  if (weight == 0) return;
  total_weight_ += weight;
  if (scores_.task == io::Task::MULTICLASS) return add_classes(outputs, labels, weights);
  std::vector<float> predictions(outputs.size());
  std::ranges::transform(outputs, predictions.begin(),
                         [&](float output) { return prediction_from(output, scores_.task, scale_); });
  if (scores_.task == io::Task::REGRESSION) {
    scores_.loss += weight * std::pow(metrics::rmse(predictions, labels, weights), 2);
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
  scores_.loss += weight * metrics::log_loss(probabilities, classes, shares);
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
    scores_.loss += weight * (log_of_total(logits) - *right);
    right_weight_ += std::ranges::max_element(logits) == right ? weight : 0;
  }
}

std::optional<double> ScoreKeeper::auc_of_all(const detail::Ranks& ranks) const {
  io::Spool<detail::ScoredExample> all;
  ranks.stream<detail::ScoredExample>(
      "scores", ranked_.values, detail::Ranks::To::RANK_0,
      [&](int /*from*/, std::span<const detail::ScoredExample> piece) { all.append(piece); });
  all.finish();
  const double auc = ranks.from_each("AUC", detail::auc_by_sorting(all.values).value_or(-1)).front();
  return auc < 0 ? std::nullopt : std::optional(auc);
}

Scores ScoreKeeper::finish(const detail::Ranks* ranks) {
  if (ranks != nullptr) {
    ranks->add_up<int64_t>("examples", {&scores_.examples, 1});
    ranks->add_up<double>("loss", {&scores_.loss, 1});
    ranks->add_up<double>("right", {&right_weight_, 1});
    ranks->add_up<double>("weight", {&total_weight_, 1});
  }
  scores_.loss /= total_weight_;
  if (scores_.task == io::Task::MULTICLASS) scores_.accuracy = right_weight_ / total_weight_;
  if (scores_.task == io::Task::REGRESSION) scores_.loss = std::sqrt(scores_.loss);
  ranked_.finish();
  scores_.auc = ranks != nullptr ? auc_of_all(*ranks) : detail::auc_by_sorting(ranked_.values);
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
    if (const std::optional<double> auc = detail::auc_by_sorting(members)) {
      ++scores_.groups_with_both_classes;
      total += weight * *auc;
      counted_weight += weight;
    }
  }
  if (counted_weight > 0) scores_.group_auc = total / counted_weight;
}

}  // namespace lacuna::models
