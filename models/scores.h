// How well a model does on labelled rows.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstdint>
#include <optional>
#include <string>

namespace lacuna::models {

/// If the rows have weights, each measure is weighted.
struct Scores {
  /// For example "AUC 0.8123, log loss 0.4567", or "RMSE 0.85".
  std::string describe() const;

  io::Task task = io::Task::BINARY;
  int64_t examples = 0;
  /// The log loss of a binary or multiclass task, or the RMSE of a regression.
  double loss = 0;
  /// Set if both classes of a binary task occur.
  std::optional<double> auc{};
  /// For a multiclass task, the share of the rows whose likeliest class is the right one.
  std::optional<double> accuracy{};

  // The rest is set only if the rows were grouped, for example by user.
  /// The mean of the AUCs within the groups that have both classes. A group counts by its number of rows, or by their
  /// total weight. Nothing if no group has both classes.
  std::optional<double> group_auc{};
  int64_t groups = 0;
  int64_t groups_with_both_classes = 0;
};

}  // namespace lacuna::models
