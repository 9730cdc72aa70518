// What training on labelled rows needs, whether they come from a Dataset or from a stream.
#pragma once

#include <span>
#include <vector>

#include "io/rows/reading.h"
#include "models/network/builder.h"
#include "models/run/objective.h"

namespace lacuna::models {

/// If `weights` is not empty, the statistics are weighted.
struct LabelStatistics {
  LabelStatistics(const io::Schema& schema, std::span<const float> labels, std::span<const float> weights);

  double mean_weight = 1;
  double mean = 0;
  double deviation = 0;
  /// The log loss or the RMSE of guessing the mean.
  double constant_loss = 0;
};

/// The options that the files of a new model are read with.
io::SchemaOptions schema_options(const TrainOptions& options);

/// Empty unless the model is a Network, which chooses its own columns.
io::ReviseOptions revision_of(const TrainOptions& options);

/// `numbers` is [rows, numbers] for a sample of the rows, and `labels` has each label of all of them.
Spreads spreads_of(const io::Schema& schema, std::span<const float> numbers,
                   const std::vector<std::span<const float>>& labels);

/// Like `default_recipe`, with the bias and the scale that suit the labels. `bag_squares` is the mean, over the
/// examples, of the sum of the squares of a bag's weights.
Recipe labelled_recipe(const TrainOptions& options, const io::Schema& schema, const LabelStatistics& labels,
                       double bag_squares, int64_t rows, const std::function<Spreads()>& spreads);

std::string describe_new_classes(std::span<const std::string> classes);
std::string describe_new_unit(double factor, double shift);

}  // namespace lacuna::models
