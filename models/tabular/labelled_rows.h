// What training on labelled rows needs, whether they come from a Dataset or from a stream.
#pragma once

#include <span>
#include <vector>

#include "models/kinds/training.h"
#include "models/network/builder.h"

namespace lacuna::models {

/// The labels whose weight is above 0. `weights` may be empty.
std::vector<float> counted_labels(std::span<const float> labels, std::span<const float> weights);

/// If `weights` is not empty, the statistics are weighted.
struct LabelStatistics {
  LabelStatistics(const io::Schema& schema, std::span<const float> labels, std::span<const float> weights);

  /// For a regression, its `counted_labels`.
  std::vector<float> counted;
  double mean_weight = 1;
  double mean = 0;
  double deviation = 0;
  /// The mean absolute error of guessing the mean.
  double mean_distance = 0;
  /// The log loss or the RMSE of guessing the mean.
  double constant_loss = 0;
};

/// Like `default_recipe`, with the bias and the scale that suit the labels. `bag_squares` is the mean, over the
/// examples, of the sum of the squares of a bag's weights.
Recipe labelled_recipe(const TrainOptions& options, const io::Schema& schema, const LabelStatistics& labels,
                       double bag_squares, int64_t rows, const std::function<Spreads()>& spreads);

std::unique_ptr<Examples> read_labelled_rows(const TrainOptions& options, const ModelArchive* resumed,
                                             const Cluster& cluster, const Messenger& messenger);

std::string describe_new_classes(std::span<const std::string> classes);
std::string describe_new_unit(double factor, double shift);

}  // namespace lacuna::models
