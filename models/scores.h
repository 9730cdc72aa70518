// How well a model does on labelled rows.
#pragma once

#include <lacuna/io/dataset.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lacuna::models {

/// What a regression lowers. The last two predict amounts above 0, and take no negative label.
enum class Loss { SQUARED, ABSOLUTE, HUBER, POISSON, TWEEDIE };
/// As files and messages spell them, in the order of Loss.
inline constexpr std::array<std::string_view, 5> kLossNames{"squared", "absolute", "huber", "poisson", "tweedie"};

/// Means over the users, each of whom counts once.
struct RankingScores {
  int64_t users = 0;
  /// The share of a user's items that are among the best 10.
  double recall_at_10 = 0;
  double ndcg_at_10 = 0;
  /// The same two, for a ranking of the items by their popularity in training.
  double popularity_recall_at_10 = 0;
  double popularity_ndcg_at_10 = 0;
  /// The NDCG of the best 100 items. It depends less on luck, so a trial stops by it.
  double ndcg_at_100 = 0;
};

/// If the rows have weights, each measure but a ranking's is weighted.
struct Scores {
  /// For example "AUC 0.8123, log loss 0.4567, average precision 0.6012, calibration 1.013".
  std::string describe() const;
  /// Each measure that is set, under its name in the JSON report, such as "auc". A further label's is "LABEL/auc".
  /// Counts, such as `examples`, are not measures.
  std::vector<std::pair<std::string, double>> measures() const;
  /// `own_loss` if it is set, or `loss` if there is one label. Otherwise the geometric mean of the labels' losses, so
  /// that their units do not matter. A label with no rows to score is left out.
  double total_loss() const;

  io::Task task = io::Task::BINARY;
  int64_t examples = 0;
  /// The log loss of a binary or multiclass task, or the RMSE of a regression. A ranking leaves it at 0.
  /// It is NaN if there was no row to score, or none with any weight.
  double loss = 0;
  /// Set if both classes of a binary task occur.
  std::optional<double> auc{};
  /// For a multiclass task, the share of the rows whose likeliest class is the right one.
  std::optional<double> accuracy{};
  std::optional<RankingScores> ranking{};

  // These three are set only if the rows were grouped, for example by user.
  /// The mean of the AUCs within the groups that have both classes. A group counts by its number of rows, or by their
  /// total weight. Nothing if no group has both classes.
  std::optional<double> group_auc{};
  int64_t groups = 0;
  int64_t groups_with_both_classes = 0;

  /// The mean, over the positive rows, of the precision among the rows that score at least as high. Set with `auc`.
  std::optional<double> average_precision{};
  /// The mean prediction over the mean label, which is 1 at best. Set for a binary task or a regression, if some label
  /// is above 0 and none is below.
  std::optional<double> calibration{};
  /// Set for a regression.
  std::optional<double> mean_absolute_error{};

  /// In training, if a label has a loss of your own, a long tail or another Loss than SQUARED: what the model lowers
  /// for all its labels together.
  std::optional<double> own_loss{};

  /// The label's column. Set only if the model has several labels.
  std::string label{};
  /// The scores of the model's further labels, each over the rows that have that label.
  std::vector<Scores> more_labels{};
  /// The Loss that `own_loss` measures, if it is not one of your own.
  std::optional<Loss> loss_type{};
};

}  // namespace lacuna::models
