#include "tools/cli/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/features/stored_rows.h"
#include "io/text/text.h"
#include "tools/cli/console.h"

namespace lacuna::cli {
namespace {

constexpr int64_t kBatchSize = 256;
constexpr double kBinaryL2 = 0.003;
constexpr double kRegressionL2 = 0.05;

/// How many rows of the table add up in an example's output, counting each by the square of its weight.
double features_per_example(const io::Dataset& data) {
  double squares = 0;
  for (const auto& entry : detail::DatasetAccess::rows(data).entries.values)
    squares += static_cast<double>(entry.weight) * entry.weight;
  const double features =
      static_cast<double>(data.schema().ids_per_example()) + squares / static_cast<double>(data.size());
  return features > 0 ? features : 1;
}

}  // namespace

LabelStatistics::LabelStatistics(const io::Dataset& data) {
  const std::span<const float> labels = detail::DatasetAccess::rows(data).labels.values;
  const std::span<const float> weights = detail::DatasetAccess::rows(data).weights.values;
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
  constant_loss = data.schema().task() == io::Task::REGRESSION
                      ? deviation
                      : -mean * std::log(mean) - (1 - mean) * std::log(1 - mean);
}

Recipe default_recipe(const TrainOptions& options, double features) {
  Recipe recipe{.model = {.name = options.model.value_or("linear")},
                .optimizer = {.name = options.optimizer.value_or("adagrad"),
                              .batch_size = options.batch_size.value_or(kBatchSize),
                              .aggregation_method = options.aggregation_method.value_or(AggregationMethod::DEFAULT)},
                .seed = options.seed.value_or(0)};
  recipe.optimizer.learning_rate =
      options.learning_rate.value_or(default_learning_rate(recipe.optimizer.name, features));
  if (has_factors(recipe.model.name)) {
    recipe.model.dim = options.dim.value_or(kDefaultDim);
    recipe.l2 = options.schema.task == io::Task::BINARY ? kBinaryL2 : kRegressionL2;
  }
  recipe.l2 = options.l2.value_or(recipe.l2);
  return recipe;
}

Recipe new_recipe(const TrainOptions& options, const io::Dataset& data, const LabelStatistics& labels) {
  const bool is_binary = data.schema().task() == io::Task::BINARY;
  if (is_binary && labels.deviation == 0) throw Error("every row of one class has a weight of 0");
  Recipe recipe = default_recipe(options, features_per_example(data));
  if (!is_binary && labels.deviation > 0) recipe.model.scale = std::pow(4, std::round(std::log2(labels.deviation) / 2));
  recipe.model.initial_bias = is_binary ? std::log(labels.mean / (1 - labels.mean)) : labels.mean / recipe.model.scale;
  // A small file still gets some dozens of steps in an epoch.
  recipe.optimizer.batch_size =
      std::min(data.size(), options.batch_size.value_or(std::clamp<int64_t>(data.size() / 32, 1, kBatchSize)));
  return recipe;
}

void revise_recipe(const TrainOptions& options, const io::Dataset& data, const Position& position, Recipe& recipe) {
  const auto require_same = [&](std::string_view flag, const auto& given, const auto& stored) {
    if (given.value_or(stored) != stored)
      throw UsageError(fmt::format("{} is {} in {}, and cannot change", flag, stored, options.resume));
  };
  require_same("--model", options.model, recipe.model.name);
  require_same("--dim", options.dim, recipe.model.dim);
  require_same("--optimizer", options.optimizer, recipe.optimizer.name);
  require_same("--seed", options.seed, recipe.seed);
  const detail::SchemaData& stored = *detail::DatasetAccess::data(data.schema());
  const io::SchemaOptions& given = options.schema;
  if (!given.label.empty() && !stored.label.empty() && !io::is_one_of(given.label, {stored.label}))
    require_same("--label", std::optional(given.label), stored.label);
  if (options.has_schema_flags)
    print_progress(fmt::format("note: the columns, their kinds and the task are those in {}, whatever the flags say",
                               options.resume));

  if (options.batch_size &&
      std::min(data.size(), *options.batch_size) != std::min(data.size(), recipe.optimizer.batch_size)) {
    if (position.batches_done > 0)
      require_same("--batch-size, within an epoch,", options.batch_size, recipe.optimizer.batch_size);
    recipe.optimizer.batch_size = *options.batch_size;
  }
  recipe.optimizer.learning_rate = options.learning_rate.value_or(recipe.optimizer.learning_rate);
  recipe.optimizer.aggregation_method = options.aggregation_method.value_or(recipe.optimizer.aggregation_method);
  recipe.l2 = options.l2.value_or(recipe.l2);
}

}  // namespace lacuna::cli
