// All that decides the bytes of a trained model, besides the rows. It is stored with the model, so that a run can go
// on.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstdint>
#include <limits>

#include "tools/cli/commands.h"
#include "tools/cli/model.h"
#include "tools/cli/optimizers.h"

namespace lacuna::cli {

struct Recipe {
  ModelSpec model{};
  OptimizerSettings optimizer{};
  double l2 = 0;
  uint64_t seed = 0;
};

/// How far a run has come.
struct Position {
  bool is_trial() const { return epochs == 0; }

  /// The fingerprint of the rows.
  uint64_t rows = 0;
  /// How many the model is to have; 0 while a trial model finds that out.
  int64_t epochs = 0;
  int64_t epochs_done = 0;
  /// In the epoch after those.
  int64_t batches_done = 0;
  /// Of the trial, on the held-out rows.
  int64_t best_epoch = 0;
  double best_loss = std::numeric_limits<double>::infinity();
};

/// Weighted.
struct LabelStatistics {
  explicit LabelStatistics(const io::Dataset& data);

  double mean_weight = 1;
  double mean = 0;
  double deviation = 0;
  /// The log loss or the RMSE of guessing the mean.
  double constant_loss = 0;
};

/// The options, with the defaults for examples of so many features.
Recipe default_recipe(const TrainOptions& options, double features);
/// The options, with defaults that suit the data.
Recipe new_recipe(const TrainOptions& options, const io::Dataset& data, const LabelStatistics& labels);
/// Takes in the options that may change as a run goes on. Throws if one of the others differs.
void revise_recipe(const TrainOptions& options, const io::Dataset& data, const Position& position, Recipe& recipe);

}  // namespace lacuna::cli
