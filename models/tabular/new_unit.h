// Letting a ready-made regression follow new rows whose labels have another unit or level.
#pragma once

#include <functional>
#include <string>

#include "models/run/trainer.h"
#include "models/tabular/labelled_rows.h"

namespace lacuna::models {

/// The RMSE and the mean absolute error of the trainer's model on the new rows. They must be equal on every rank.
using MeasureErrors = std::function<std::pair<double, double>()>;

/// Returns a note for the user, or an empty text.
std::string follow_new_labels(Trainer& trainer, Recipe& recipe, const LabelStatistics& labels,
                              const MeasureErrors& errors);

}  // namespace lacuna::models
