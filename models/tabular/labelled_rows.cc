#include "models/tabular/labelled_rows.h"

#include <fmt/format.h>

#include <cmath>

#include "io/text/text.h"
#include "models/network/amounts.h"
#include "models/network/stored_network.h"
#include "models/tabular/carry_over.h"
#include "models/tabular/deep.h"
#include "models/tabular/label_shape.h"
#include "models/tabular/ready_made.h"

namespace lacuna::models {

std::vector<float> counted_labels(std::span<const float> labels, std::span<const float> weights) {
  std::vector<float> counted;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (weights.empty() || weights[i] > 0) counted.push_back(labels[i]);
  }
  return counted;
}

LabelStatistics::LabelStatistics(const io::Schema& schema, std::span<const float> labels,
                                 std::span<const float> weights) {
  if (schema.task() == io::Task::REGRESSION) counted = counted_labels(labels, weights);
  const auto weighted_sum = [&](const auto& term) {
    double total = 0;
    for (size_t i = 0; i < labels.size(); ++i)
      total += (weights.empty() ? 1 : weights[i]) * term(static_cast<double>(labels[i]));
    return total;
  };
  const double total_weight = weighted_sum([](double /*label*/) { return 1.0; });
  mean_weight = total_weight / static_cast<double>(labels.size());
  mean = weighted_sum([](double label) { return label; }) / total_weight;
  deviation = std::sqrt(weighted_sum([this](double label) { return (label - mean) * (label - mean); }) / total_weight);
  mean_distance = weighted_sum([this](double label) { return std::abs(label - mean); }) / total_weight;
  // Weights of very different sizes may round one class's share away.
  constexpr double kLeastShare = 1e-15;
  if (schema.task() == io::Task::BINARY) mean = std::clamp(mean, kLeastShare, 1 - kLeastShare);
  constant_loss =
      schema.task() == io::Task::REGRESSION ? deviation : -mean * std::log(mean) - (1 - mean) * std::log(1 - mean);
  if (schema.task() != io::Task::MULTICLASS) return;
  std::vector<double> shares(schema.classes().size());
  for (size_t i = 0; i < labels.size(); ++i)
    shares[static_cast<size_t>(labels[i])] += (weights.empty() ? 1 : weights[i]) / total_weight;
  constant_loss = 0;
  for (const double share : shares) constant_loss -= share > 0 ? share * std::log(share) : 0;
}

Recipe labelled_recipe(const TrainOptions& options, const io::Schema& schema, const LabelStatistics& labels,
                       double bag_squares, int64_t rows, const std::function<Spreads()>& spreads) {
  // How many rows of the table add up in an example's output, counting each by the square of its weight.
  const auto pairs = static_cast<double>(detail::DatasetAccess::data(schema)->crosses.size());
  const double features =
      static_cast<double>(schema.ids_per_example()) - pairs * (1 - pair_share(schema)) + bag_squares;
  Recipe recipe = default_recipe(options, features > 0 ? features : 1, rows);
  ModelSpec& spec = recipe.model;
  const bool is_regression = schema.task() == io::Task::REGRESSION;
  // A stream's first rows say little of its tail.
  if (is_regression)
    choose_loss(labels.counted, options.keyed ? options.loss.value_or(Loss::SQUARED) : options.loss, spec);
  const std::optional<Spread> robust = spec.loss != Loss::SQUARED || spec.has_long_tail
                                           ? std::optional(spread_for_loss(labels.counted, spec))
                                           : std::nullopt;
  if (schema.task() == io::Task::BINARY && !options.network)
    spec.initial_bias = std::log(labels.mean / (1 - labels.mean));
  if (spec.is_deep()) {
    Spreads found = spreads();
    if (robust) found.labels[0] = {robust->mean, robust->deviation, {}, found.labels[0].is_never_negative};
    if (Spread& label = found.labels[0]; is_regression && !options.network && label.deviation > 0) {
      // The square of a label in its own unit may not fit a float.
      spec.scale = scale_for(label.deviation);
      label.mean /= spec.scale;
      label.deviation /= spec.scale;
    }
    if (!options.start_from.empty()) {
      const ModelFile other(options.start_from);
      if (other.spec().network) take_spreads(spreads_of(*other.spec().network), other.schema(), schema, found);
    }
    if (!options.network) recipe.many_valued = columns_of_many_values(schema);
    const Definition deep = [&](Network& net) { define_deep(net, recipe); };
    spec.network = store_network(options.network ? options.network : deep, spec, schema, found);
    return recipe;
  }
  if (has_log_link(spec.loss)) {
    spec.scale = robust.value().mean;
  } else if (is_regression) {
    if (labels.deviation > 0)
      spec.scale = robust && robust->deviation > 0 ? robust->deviation : scale_for(labels.deviation);
    spec.initial_bias = (robust ? robust->mean : labels.mean) / spec.scale;
  }
  return recipe;
}

std::string describe_new_classes(std::span<const std::string> classes) {
  return fmt::format("the model gains {} {}; to refuse other labels, list the classes in {{.classes}} from the start",
                     classes.size() == 1 ? "the class" : "the classes", io::quote_list(classes));
}

std::string describe_new_unit(double factor, double shift) {
  return fmt::format("the labels have another unit or level, so each prediction p becomes {:.3g} p{}", factor,
                     shift == 0 ? "" : fmt::format(" {} {:.3g}", shift < 0 ? '-' : '+', std::abs(shift)));
}

}  // namespace lacuna::models
