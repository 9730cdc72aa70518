#include "models/training/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/checkpoint/variables.h"
#include "io/features/stored_rows.h"
#include "io/text/text.h"

namespace lacuna::models {
namespace {

constexpr int64_t kBatchSize = 256;
constexpr double kClassesL2 = 0.003;
constexpr double kRegressionL2 = 0.05;

constexpr const char* kOptimizerKey = "lacuna.training.optimizer";
constexpr const char* kAggregationKey = "lacuna.training.aggregation_method";

/// Calls `visit(key, number)` on each number that a model's file has of these.
template <class SomeRecipe, class SomePosition, class Visit>
void for_each_training_number(SomeRecipe& recipe, SomePosition& position, const Visit& visit) {
  visit("lacuna.training.learning_rate", recipe.optimizer.learning_rate);
  visit("lacuna.training.batch_size", recipe.optimizer.batch_size);
  visit("lacuna.training.l2", recipe.l2);
  visit("lacuna.training.initial_bias", recipe.model.initial_bias);
  visit("lacuna.seed", recipe.seed);
  visit("lacuna.training.rows", position.rows);
  visit(kEpochsKey, position.epochs);
  visit(kEpochsDoneKey, position.epochs_done);
  visit("lacuna.training.batches_done", position.batches_done);
  visit("lacuna.training.best_epoch", position.best_epoch);
  visit("lacuna.training.best_loss", position.best_loss);
}

/// How many rows of the table add up in an example's output, counting each by the square of its weight.
double features_per_example(const io::Dataset& data, const detail::Ranks* ranks) {
  const double squares = detail::DatasetAccess::rows(data).squared_bag_weights(ranks);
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
  if (data.schema().task() != io::Task::MULTICLASS) return;
  std::vector<double> shares(data.schema().classes().size());
  for (size_t i = 0; i < labels.size(); ++i)
    shares[static_cast<size_t>(labels[i])] += (weights.empty() ? 1 : weights[i]) / total_weight;
  constant_loss = 0;
  for (const double share : shares) constant_loss -= share > 0 ? share * std::log(share) : 0;
}

Recipe default_recipe(const TrainOptions& options, double features) {
  Recipe recipe{.model = {.type = options.model.value_or(ModelType::LINEAR), .dim = 0},
                .optimizer = {.type = options.optimizer.value_or(OptimizerType::ADAGRAD),
                              .batch_size = options.batch_size.value_or(kBatchSize),
                              .aggregation_method = options.aggregation_method.value_or(AggregationMethod::DEFAULT)},
                .seed = options.seed.value_or(0)};
  recipe.optimizer.learning_rate =
      options.learning_rate.value_or(default_learning_rate(recipe.optimizer.type, features));
  if (recipe.model.has_factors()) {
    recipe.model.dim = options.dim.value_or(kDefaultDim);
    recipe.l2 = options.schema.task == io::Task::REGRESSION ? kRegressionL2 : kClassesL2;
  }
  recipe.l2 = options.l2.value_or(recipe.l2);
  return recipe;
}

Recipe new_recipe(const TrainOptions& options, const io::Dataset& data, const LabelStatistics& labels,
                  const detail::Ranks* ranks) {
  const bool is_binary = data.schema().task() == io::Task::BINARY;
  if (is_binary && labels.deviation == 0) throw Error("every row of one class has a weight of 0");
  Recipe recipe = default_recipe(options, features_per_example(data, ranks));
  if (is_binary) recipe.model.initial_bias = std::log(labels.mean / (1 - labels.mean));
  if (data.schema().task() == io::Task::REGRESSION) {
    if (labels.deviation > 0) recipe.model.scale = std::pow(4, std::round(std::log2(labels.deviation) / 2));
    recipe.model.initial_bias = labels.mean / recipe.model.scale;
  }
  // A small file still gets some dozens of steps in an epoch.
  recipe.optimizer.batch_size =
      std::min(data.size(), options.batch_size.value_or(std::clamp<int64_t>(data.size() / 32, 1, kBatchSize)));
  return recipe;
}

void revise_recipe(const TrainOptions& options, const io::Dataset& data, const Position& position, Recipe& recipe) {
  const auto require_same = [&](std::string_view option, const auto& given, const auto& stored) {
    if (given.value_or(stored) != stored)
      throw OptionError(fmt::format("{} is {} in {}, and cannot change", option, stored, options.resume));
  };
  if (options.model) require_same("{.model}", std::optional(ModelSpec{*options.model}.name()), recipe.model.name());
  require_same("{.dim}", options.dim, recipe.model.dim);
  if (options.optimizer)
    require_same("{.optimizer}", std::optional(OptimizerSettings{*options.optimizer}.name()), recipe.optimizer.name());
  require_same("{.seed}", options.seed, recipe.seed);
  const detail::SchemaData& stored = *detail::DatasetAccess::data(data.schema());
  const io::SchemaOptions& given = options.schema;
  if (!given.label.empty() && !stored.label.empty() && !io::is_one_of(given.label, {stored.label}))
    require_same("{.label}", std::optional(given.label), stored.label);

  if (options.batch_size &&
      std::min(data.size(), *options.batch_size) != std::min(data.size(), recipe.optimizer.batch_size)) {
    if (position.batches_done > 0)
      require_same("{.batch_size}, within an epoch,", options.batch_size, recipe.optimizer.batch_size);
    recipe.optimizer.batch_size = *options.batch_size;
  }
  recipe.optimizer.learning_rate = options.learning_rate.value_or(recipe.optimizer.learning_rate);
  recipe.optimizer.aggregation_method = options.aggregation_method.value_or(recipe.optimizer.aggregation_method);
  recipe.l2 = options.l2.value_or(recipe.l2);
}

void save_model(const std::string& path, const Runtime& runtime, const io::Schema& schema, const Recipe& recipe,
                const Position& position) {
  io::SafetensorsContents contents = describe_model(recipe.model, schema);
  contents.metadata[kOptimizerKey] = recipe.optimizer.name();
  contents.metadata[kAggregationKey] = kAggregationNames[static_cast<size_t>(recipe.optimizer.aggregation_method)];
  for_each_training_number(recipe, position,
                           [&](const char* key, auto number) { contents.metadata[key] = fmt::to_string(number); });
  io::save_variables(runtime, path, std::move(contents), io::NonFinite::REFUSED);
}

void require_recipe(const ModelArchive& file) {
  const io::Archive& archive = file.archive;
  if (file.is_packed())
    archive.fail("it is packed for serving, and has no optimizer state; use the model it was packed from");
  if (!archive.has_field(kOptimizerKey)) archive.fail("it does not say how it was trained, so it can only predict");
}

void read_recipe(const ModelArchive& file, Recipe& recipe, Position& position) {
  require_recipe(file);
  const io::Archive& archive = file.archive;
  recipe.model = file.spec;
  recipe.optimizer.type = archive.choice_field<OptimizerType>(kOptimizerKey, kOptimizerNames);
  recipe.optimizer.aggregation_method = archive.choice_field<AggregationMethod>(kAggregationKey, kAggregationNames);
  for_each_training_number(recipe, position,
                           [&]<class Number>(const char* key, Number& number) { number = file.number<Number>(key); });
}

}  // namespace lacuna::models
