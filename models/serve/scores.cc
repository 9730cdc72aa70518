#include <fmt/format.h>
#include <lacuna/models/scores.h>

#include <cmath>

#include "io/text/text.h"

namespace lacuna::models {

namespace {

std::string describe_one_label(const Scores& scores) {
  if (const std::optional<RankingScores>& ranking = scores.ranking) {
    return fmt::format("recall@10 {:.4f}, NDCG@10 {:.4f} (popularity: {:.4f}, {:.4f}), NDCG@100 {:.4f}",
                       ranking->recall_at_10, ranking->ndcg_at_10, ranking->popularity_recall_at_10,
                       ranking->popularity_ndcg_at_10, ranking->ndcg_at_100);
  }
  if (std::isnan(scores.loss)) return "nothing to score";
  std::string text;
  if (scores.accuracy) text += fmt::format("accuracy {:.4f}, ", *scores.accuracy);
  if (scores.auc) text += fmt::format("AUC {:.4f}, ", *scores.auc);
  text += scores.task == io::Task::REGRESSION ? fmt::format("RMSE {:.4g}", scores.loss)
                                              : fmt::format("log loss {:.4f}", scores.loss);
  if (scores.group_auc) {
    text += fmt::format(", AUC within groups {:.4f} ({} of {} have both classes)", *scores.group_auc,
                        scores.groups_with_both_classes, io::counted(scores.groups, "group"));
  }
  if (scores.average_precision) text += fmt::format(", average precision {:.4f}", *scores.average_precision);
  if (scores.mean_absolute_error) text += fmt::format(", MAE {:.4g}", *scores.mean_absolute_error);
  if (scores.calibration) text += fmt::format(", calibration {:.3f}", *scores.calibration);
  return text;
}

}  // namespace

std::string Scores::describe() const {
  std::string text = describe_one_label(*this);
  if (!label.empty()) text += " for " + io::quote(label);
  for (const Scores& more : more_labels) {
    text += "; " + more.describe();
    if (more.examples != examples) text += fmt::format(" ({})", io::counted(more.examples, "row"));
  }
  if (!own_loss) return text;
  return fmt::format("{}; {} loss {:.4g}", text, loss_type ? kLossNames[static_cast<size_t>(*loss_type)] : "own",
                     *own_loss);
}

std::vector<std::pair<std::string, double>> Scores::measures() const {
  if (ranking) {
    return {{"recall_at_10", ranking->recall_at_10},
            {"ndcg_at_10", ranking->ndcg_at_10},
            {"ndcg_at_100", ranking->ndcg_at_100},
            {"popularity_recall_at_10", ranking->popularity_recall_at_10},
            {"popularity_ndcg_at_10", ranking->popularity_ndcg_at_10}};
  }
  std::vector<std::pair<std::string, double>> all;
  const auto add = [&](const std::string& name, std::optional<double> value) {
    if (value && !std::isnan(*value)) all.emplace_back(name, *value);
  };
  add(task == io::Task::REGRESSION ? "rmse" : "log_loss", loss);
  add("auc", auc);
  add("accuracy", accuracy);
  add("group_auc", group_auc);
  add("average_precision", average_precision);
  add("mean_absolute_error", mean_absolute_error);
  add("calibration", calibration);
  add("own_loss", own_loss);
  for (const Scores& more : more_labels) {
    for (const auto& [name, value] : more.measures()) add(more.label + "/" + name, value);
  }
  return all;
}

double Scores::total_loss() const {
  if (own_loss) return *own_loss;
  std::vector<double> losses;
  const auto add = [&](const Scores& scores) {
    if (scores.examples > 0 && !std::isnan(scores.loss)) losses.push_back(scores.loss);
  };
  add(*this);
  for (const Scores& more : more_labels) add(more);
  if (losses.empty()) return loss;
  double mean = 1;
  for (const double one : losses) mean *= std::pow(one, 1 / static_cast<double>(losses.size()));
  return mean;
}

}  // namespace lacuna::models
