#include "tools/cli/model_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/features/schema_file.h"
#include "io/text/text.h"
#include "tools/cli/console.h"

namespace lacuna::cli {
namespace {

constexpr const char* kModelKey = "lacuna.model";
constexpr const char* kDimKey = "lacuna.dim";
constexpr const char* kScaleKey = "lacuna.scale";
constexpr const char* kOptimizerKey = "lacuna.training.optimizer";
constexpr const char* kEpochsKey = "lacuna.training.epochs";
constexpr const char* kEpochsDoneKey = "lacuna.training.epochs_done";
constexpr const char* kAggregationKey = "lacuna.training.aggregation_method";

/// Calls `visit(key, number)` on each.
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

template <class Number>
Number number_field(const io::Archive& archive, const std::string& key) {
  const std::optional<Number> number = io::parse<Number>(archive.field(key));
  if (!number) archive.refuse_unknown(key);
  return *number;
}

ModelSpec read_spec(const io::Archive& archive) {
  if (!archive.has_field(kModelKey)) archive.fail("a checkpoint of the library, not a model made by `lacuna train`");
  ModelSpec spec{.name = archive.field(kModelKey)};
  if (std::ranges::count(model_names(), spec.name) == 0) archive.refuse_unknown(kModelKey);
  if (has_factors(spec.name)) spec.dim = archive.count_field(kDimKey);
  if (spec.dim > kMaxDim) archive.refuse_unknown(kDimKey);
  if (archive.has_field(kScaleKey)) spec.scale = number_field<double>(archive, kScaleKey);
  if (!(spec.scale > 0) || std::isinf(spec.scale)) archive.refuse_unknown(kScaleKey);
  return spec;
}

}  // namespace

void save_model(const std::string& path, const Runtime& runtime, const io::Schema& schema, const Recipe& recipe,
                const Position& position) {
  io::SafetensorsContents extras{
      .metadata = {{kModelKey, recipe.model.name},
                   {kScaleKey, fmt::to_string(recipe.model.scale)},
                   {kOptimizerKey, recipe.optimizer.name},
                   {kAggregationKey, aggregation_names()[static_cast<size_t>(recipe.optimizer.aggregation_method)]}}};
  if (has_factors(recipe.model.name)) extras.metadata[kDimKey] = std::to_string(recipe.model.dim);
  for_each_training_number(recipe, position,
                           [&](const char* key, auto number) { extras.metadata[key] = fmt::to_string(number); });
  io::store_schema(schema, extras);
  io::save_variables(runtime, path, std::move(extras), io::NonFinite::REFUSED);
}

ModelFile::ModelFile(const std::string& path)
    : archive(path), spec(read_spec(archive)), schema(io::load_schema(archive)) {}

void ModelFile::read_training(Recipe& recipe, Position& position) const {
  if (!archive.has_field(kOptimizerKey)) archive.fail("it does not say how it was trained, so it can only predict");
  recipe.model = spec;
  recipe.optimizer.name = archive.field(kOptimizerKey);
  if (std::ranges::count(optimizer_names(), recipe.optimizer.name) == 0) archive.refuse_unknown(kOptimizerKey);
  const std::vector<std::string> methods = aggregation_names();
  const auto method = std::ranges::find(methods, archive.field(kAggregationKey));
  if (method == methods.end()) archive.refuse_unknown(kAggregationKey);
  recipe.optimizer.aggregation_method = static_cast<AggregationMethod>(method - methods.begin());
  for_each_training_number(recipe, position, [&]<class Number>(const char* key, Number& number) {
    number = number_field<Number>(archive, key);
  });
}

void ModelFile::load(Runtime& runtime, const io::Schema& grown, const io::LoadOptions& options) const {
  io::load_variables(runtime, archive, options, {io::growth_between(schema, grown, archive)});
}

LoadedModel::LoadedModel(const std::string& path) : file(path) {
  file.load(runtime, file.schema, {.weights_only = true});
  if (!file.archive.has_field(kEpochsKey)) return;
  const int64_t epochs = file.archive.count_field(kEpochsKey);
  if (epochs == 0 || file.archive.count_field(kEpochsDoneKey) < epochs)
    print_progress(
        fmt::format("note: {} is from a run that has not finished; `lacuna train --resume` goes on with it", path));
}

}  // namespace lacuna::cli
