#include "models/run/recipe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "io/rows/stored_rows.h"
#include "io/text/lists.h"
#include "io/text/text.h"
#include "models/kinds/training.h"
#include "models/network/stored_network.h"

namespace lacuna::models {
namespace {

constexpr int64_t kBatchSize = 256;

constexpr const char* kOptimizerKey = "lacuna.training.optimizer";
constexpr const char* kTableOptimizerKey = "lacuna.training.table_optimizer";
constexpr const char* kTableRateKey = "lacuna.training.table_learning_rate";
constexpr const char* kCoolsKey = "lacuna.training.cools";
constexpr const char* kHasStartKey = "lacuna.training.has_start";
constexpr const char* kAggregationKey = "lacuna.training.aggregation_method";
constexpr const char* kForgetAfterKey = "lacuna.training.forget_after";
constexpr const char* kMaxRowsKey = "lacuna.training.max_rows";
constexpr const char* kRowMarksKey = "lacuna.training.row_marks";
constexpr const char* kRowsDoneKey = "lacuna.training.rows_done";
constexpr const char* kTimeKey = "lacuna.training.time";
constexpr const char* kStreamKey = "lacuna.training.stream";

bool names_a_start(const TrainOptions& options) { return !options.start_from.empty() || !options.start_tables.empty(); }

/// Sets what the options give, and the default limit if there is none yet.
void revise_keys(const TrainOptions& options, Table::KeyOptions& keys) {
  keys.admit_after = options.admit_after.value_or(keys.admit_after);
  if (options.forget_after) keys.forget_after = options.forget_after;
  keys.max_rows = options.max_rows.value_or(keys.max_rows.value_or(kDefaultMaxRows));
  keys.max_waiting = *keys.max_rows;
}

void revise_stopping(const TrainOptions& options, Recipe& recipe) {
  recipe.patience = options.patience.value_or(recipe.patience);
  recipe.optimizer.plateau_factor = options.plateau_factor.value_or(recipe.optimizer.plateau_factor);
}

/// Calls `visit(key, number)` on each number that a model's file has of these.
template <class SomeRecipe, class SomePosition, class Visit>
void for_each_training_number(SomeRecipe& recipe, SomePosition& position, const io::Schema& schema,
                              const Visit& visit) {
  visit("lacuna.training.learning_rate", recipe.optimizer.learning_rate);
  visit("lacuna.training.batch_size", recipe.optimizer.batch_size);
  visit("lacuna.training.l2", recipe.l2);
  visit("lacuna.training.initial_bias", recipe.model.initial_bias);
  visit("lacuna.seed", recipe.seed);
  visit(kRowsKey, position.rows);
  visit(kEpochsKey, position.epochs);
  visit(kEpochsDoneKey, position.epochs_done);
  visit("lacuna.training.batches_done", position.batches_done);
  visit("lacuna.training.best_epoch", position.best_epoch);
  visit("lacuna.training.best_loss", position.best_loss);
  if (schema.is_keyed()) {
    visit("lacuna.training.mean_weight", recipe.mean_weight);
    visit("lacuna.training.admit_after", recipe.model.keys.admit_after);
    visit(kRowsDoneKey, position.rows_done);
    visit("lacuna.training.first_rows", position.first_rows);
  }
  if (schema.task() != io::Task::RANKING) return;
  visit("lacuna.training.half_life", recipe.optimizer.half_life);
  visit("lacuna.training.first_step", recipe.optimizer.first_step);
  visit("lacuna.training.first_share", recipe.model.known_share);
}

/// The lists of numbers below 2^32. A file lacks an empty one.
template <class SomeRecipe>
auto lists_of(SomeRecipe& recipe) {
  return std::array{std::pair{"lacuna.training.known_values", &recipe.known_values},
                    std::pair{"lacuna.training.many_valued", &recipe.many_valued},
                    std::pair{"lacuna.training.crowd_medians", &recipe.crowd_medians},
                    std::pair{"lacuna.training.plateaus", &recipe.plateaus},
                    std::pair{"lacuna.training.first_plateaus", &recipe.contest.first_plateaus}};
}

/// As `for_each_training_number`, for the numbers that a file of format version 3 lacks.
template <class SomeRecipe, class Visit>
void for_each_recent_number(SomeRecipe& recipe, const io::Schema& schema, const Visit& visit) {
  if (!schema.is_keyed() || schema.task() != io::Task::REGRESSION) return;
  visit("lacuna.training.label_limit", recipe.labels.limit);
  visit("lacuna.training.label_mean", recipe.labels.mean);
  visit("lacuna.training.label_variance", recipe.labels.variance);
  visit("lacuna.training.last_loss", recipe.labels.last_loss);
}

/// Calls `visit(key, number, usual)` on each number that a file lacks if it has its usual value.
template <class SomeRecipe, class SomePosition, class Visit>
void for_each_optional_number(SomeRecipe& recipe, SomePosition& position, const Visit& visit) {
  visit("lacuna.training.patience", recipe.patience, int64_t{0});
  visit("lacuna.training.plateau_factor", recipe.optimizer.plateau_factor, 1.0);
  visit("lacuna.training.validation", position.validation, uint64_t{0});
  visit("lacuna.training.round", recipe.contest.round, int64_t{0});
  visit("lacuna.training.first_loss", recipe.contest.first_loss, Contest().first_loss);
  visit("lacuna.training.first_epochs", recipe.contest.first_epochs, int64_t{0});
}

/// A small file still gets some dozens of steps in an epoch. A large one gets a thousand or more, and then a batch that
/// can keep many cores busy.
int64_t default_batch_size(const TrainOptions& options, int64_t rows) {
  constexpr int64_t kLargest = 4096;
  // The options of keyed tables count steps, and a ranking draws its candidates once for each batch.
  const bool may_grow =
      rows < std::numeric_limits<int64_t>::max() && !options.keyed && options.schema.task != io::Task::RANKING;
  return std::max(std::clamp<int64_t>(rows / 32, 1, kBatchSize), may_grow ? std::min(rows / 1000, kLargest) : 0);
}

}  // namespace

std::string InputMark::text() const {
  return fmt::format("{}:{}:{}:{}:{}", name, rows_done, rows, first_rows, row_marks);
}

std::optional<InputMark> InputMark::from_text(std::string_view text) {
  std::array<std::string_view, 5> parts;
  for (std::string_view& part : parts) {
    part = text.substr(0, text.find(':'));
    text.remove_prefix(std::min(text.size(), part.size() + 1));
  }
  const std::optional<int64_t> done = io::parse<int64_t>(parts[1]);
  const std::optional<uint64_t> all = io::parse<uint64_t>(parts[2]), first = io::parse<uint64_t>(parts[3]);
  if (!done || !detail::is_possible_count(*done) || !all || !first) return std::nullopt;
  return InputMark{std::string(parts[0]), *done, *all, *first, std::string(parts[4])};
}

bool needs_cooling(const TrainOptions& options, const ModelSpec& model, io::Task task) {
  return model.is_deep() && !options.epochs && options.validation.empty() && !options.stream &&
         task != io::Task::RANKING;
}

Recipe default_recipe(const TrainOptions& options, double features, int64_t rows) {
  const int64_t batch_size = options.batch_size.value_or(default_batch_size(options, rows));
  const bool is_deep = model_of(options).is_deep();
  Recipe recipe{
      .model = model_of(options),
      .optimizer = {.type = options.optimizer.value_or(is_deep ? OptimizerType::ADAM : OptimizerType::ADAGRAD),
                    .batch_size = std::min(rows, batch_size),
                    .aggregation_method = options.aggregation_method.value_or(AggregationMethod::DEFAULT),
                    .is_for_stream = options.stream},
      .seed = options.seed.value_or(0),
      .has_start = names_a_start(options)};
  if (options.stream || options.keyed) revise_keys(options, recipe.model.keys);
  recipe.time = options.time;
  recipe.optimizer.cools = needs_cooling(options, recipe.model, options.schema.task);
  revise_stopping(options, recipe);
  const auto default_rate = [&](OptimizerType type, bool is_for_tables) {
    // The squared loss is eight times as curved as the logistic, and plain descent would diverge on it.
    const bool is_steep = options.schema.task == io::Task::REGRESSION && type == OptimizerType::SGD;
    return is_deep ? deep_learning_rate(type, is_for_tables)
                   : default_learning_rate(type, features) / (is_steep ? 8 : 1);
  };
  recipe.optimizer.learning_rate = options.learning_rate.value_or(default_rate(recipe.optimizer.type, false));
  if (is_deep || options.table_optimizer || options.table_learning_rate) {
    OptimizerType type = options.optimizer.value_or(OptimizerType::ADAGRAD);
    // Exact Adam would move every row in every step.
    if (is_deep && type == OptimizerType::ADAM) type = OptimizerType::LAZY_ADAM;
    const bool has_same_rate = options.learning_rate && !options.table_optimizer && (options.optimizer || !is_deep);
    type = options.table_optimizer.value_or(type);
    recipe.tables = {
        type, options.table_learning_rate.value_or(has_same_rate ? *options.learning_rate : default_rate(type, true))};
  }
  recipe.l2 = options.l2.value_or(default_l2(options));
  return recipe;
}

void revise_recipe(const TrainOptions& options, const io::Schema& schema, int64_t rows, const Position& position,
                   Recipe& recipe) {
  const std::string& saved = options.resume.empty() ? options.out : options.resume;
  const auto require_same = [&](std::string_view option, const auto& given, const auto& stored) {
    if (given.value_or(stored) != stored)
      throw OptionError(fmt::format("{} is {} in {}, and cannot change", option, stored, saved));
  };
  if (options.loss)
    require_same("{.loss}", std::optional(kLossNames[static_cast<size_t>(*options.loss)]),
                 kLossNames[static_cast<size_t>(recipe.model.loss)]);
  if (names_a_model(options)) require_same("{.model}", std::optional(model_of(options).name()), recipe.model.name());
  require_same("{.dim}", options.dim, recipe.model.dim);
  if (options.optimizer)
    require_same("{.optimizer}", std::optional(OptimizerSettings{*options.optimizer}.name()), recipe.optimizer.name());
  if (options.table_optimizer)
    require_same("{.table_optimizer}", std::optional(OptimizerSettings{*options.table_optimizer}.name()),
                 OptimizerSettings{recipe.tables.optimizer.value_or(recipe.optimizer.type)}.name());
  require_same("{.seed}", options.seed, recipe.seed);
  if (names_a_start(options) && !recipe.has_start)
    throw OptionError("{.start_from} and {.start_tables} are for a new model, and cannot go with {.resume}");
  if (!names_a_start(options) && recipe.has_start && position.is_trial())
    throw OptionError(options.resume + " is from a trial, so its run needs its {.start_from} or {.start_tables} again");
  if (options.network && !(recipe.model.network && defines_network(options.network, recipe.model, schema)))
    throw OptionError(fmt::format(
        "{} holds another model than this program defines; to keep what fits, use {{.start_from}}; to go on with it as "
        "it is, use the lacuna command",
        options.resume));
  if (position.is_trial() && !options.time.empty() && options.time != recipe.time)
    throw OptionError(fmt::format("{} is in a trial that holds out other rows than {{.time}} would", options.resume));
  const detail::SchemaData& stored = *detail::DatasetAccess::data(schema);
  const io::SchemaOptions& given = options.schema;
  if (!given.label.empty() && !stored.label.empty() && !io::is_one_of(given.label, {stored.label}))
    require_same("{.label}", std::optional(given.label), stored.label);

  if (options.batch_size && std::min(rows, *options.batch_size) != std::min(rows, recipe.optimizer.batch_size)) {
    if (position.batches_done > 0)
      require_same("{.batch_size}, within an epoch,", options.batch_size, recipe.optimizer.batch_size);
    recipe.optimizer.batch_size = std::min(rows, *options.batch_size);
  }
  if (recipe.optimizer.cools)
    recipe.batch_fill = std::min(1.0, static_cast<double>(rows) / static_cast<double>(recipe.optimizer.batch_size));
  recipe.optimizer.learning_rate = options.learning_rate.value_or(recipe.optimizer.learning_rate);
  recipe.optimizer.aggregation_method = options.aggregation_method.value_or(recipe.optimizer.aggregation_method);
  if (options.table_learning_rate)
    recipe.tables = {recipe.tables.optimizer.value_or(recipe.optimizer.type), options.table_learning_rate};
  recipe.l2 = options.l2.value_or(recipe.l2);
  recipe.model.table_precision = options.table_precision.value_or(recipe.model.table_precision);
  if (schema.is_keyed()) revise_keys(options, recipe.model.keys);
  recipe.optimizer.is_for_stream = options.stream;
  revise_stopping(options, recipe);
}

io::Metadata describe_training(const io::Schema& schema, const Recipe& recipe, const Position& position) {
  io::Metadata fields;
  const Table::KeyOptions& keys = recipe.model.keys;
  if (keys.forget_after) fields[kForgetAfterKey] = std::to_string(*keys.forget_after);
  if (keys.max_rows) fields[kMaxRowsKey] = std::to_string(*keys.max_rows);
  if (!position.row_marks.empty()) fields[kRowMarksKey] = position.row_marks;
  for (const InputMark& input : position.inputs)
    fields[kInputsKey] += (&input == position.inputs.data() ? "" : ",") + input.text();
  if (recipe.optimizer.cools) fields[kCoolsKey] = "1";
  if (recipe.has_start) fields[kHasStartKey] = "1";
  if (position.is_trial() && !recipe.time.empty()) fields[kTimeKey] = recipe.time;
  if (schema.is_keyed() && !recipe.optimizer.is_for_stream) fields[kStreamKey] = "0";
  fields[kOptimizerKey] = recipe.optimizer.name();
  if (const auto& [type, rate] = recipe.tables; type && rate) {
    fields[kTableOptimizerKey] = OptimizerSettings{*type}.name();
    fields[kTableRateKey] = fmt::to_string(*rate);
  }
  fields[kAggregationKey] = kAggregationNames[static_cast<size_t>(recipe.optimizer.aggregation_method)];
  for (const auto& [key, list] : lists_of(recipe)) {
    if (!list->empty()) fields[key] = fmt::to_string(fmt::join(*list, ","));
  }
  const auto store = [&](const char* key, auto number) { fields[key] = fmt::to_string(number); };
  for_each_training_number(recipe, position, schema, store);
  for_each_recent_number(recipe, schema, store);
  for_each_optional_number(recipe, position, [&](const char* key, auto number, auto usual) {
    if (number != usual) store(key, number);
  });
  return fields;
}

io::SafetensorsContents model_extras(const io::Schema& schema, const Catalog* catalog, const Recipe& recipe,
                                     const Position& position, io::Extent extent) {
  io::SafetensorsContents contents;
  if (extent == io::Extent::FULL) {
    const auto kept = std::make_shared<const std::pair<ModelSpec, io::Schema>>(recipe.model, schema);
    contents = describe_model(kept->first, kept->second, catalog);
    contents.borrowed = kept;
  }
  contents.metadata.merge(describe_training(schema, recipe, position));
  return contents;
}

void save_model(const std::string& path, const Runtime& runtime, const io::Schema& schema, const Catalog* catalog,
                const Recipe& recipe, const Position& position) {
  io::save_variables(runtime, path, model_extras(schema, catalog, recipe, position, io::Extent::FULL),
                     io::NonFinite::REFUSED);
}

bool has_recipe(const ModelArchive& file) { return file.archive.has_field(kOptimizerKey); }

bool was_stream(const io::Archive& newest) { return newest.has_field(kRowsDoneKey) && !newest.has_field(kStreamKey); }

void require_recipe(const ModelArchive& file) {
  const io::Archive& archive = file.archive;
  if (file.is_packed())
    archive.fail("it is packed for serving, and has no optimizer state; use the model it was packed from");
  if (!has_recipe(file)) archive.fail("it does not say how it was trained, so it can only predict");
}

void read_recipe(const ModelArchive& file, Recipe& recipe, Position& position) {
  require_recipe(file);
  const io::Archive& archive = file.newest();
  recipe.model = file.spec;
  recipe.optimizer.cools = archive.has_field(kCoolsKey);
  recipe.has_start = archive.has_field(kHasStartKey);
  recipe.optimizer.is_for_stream = was_stream(archive);
  if (archive.has_field(kTimeKey)) recipe.time = archive.field(kTimeKey);
  if (archive.has_field(kForgetAfterKey)) recipe.model.keys.forget_after = archive.count_field(kForgetAfterKey);
  if (archive.has_field(kMaxRowsKey)) recipe.model.keys.max_rows = archive.count_field(kMaxRowsKey);
  if (archive.has_field(kRowMarksKey)) position.row_marks = archive.field(kRowMarksKey);
  position.inputs.clear();
  if (archive.has_field(kInputsKey)) {
    io::for_each_item(archive.field(kInputsKey), ',', false, [&](std::string_view item) {
      const std::optional<InputMark> mark = InputMark::from_text(item);
      if (!mark) archive.refuse_unknown(kInputsKey);
      position.inputs.push_back(*mark);
    });
  }
  recipe.optimizer.type = archive.choice_field<OptimizerType>(kOptimizerKey, kOptimizerNames);
  if (archive.has_field(kTableOptimizerKey))
    recipe.tables = {archive.choice_field<OptimizerType>(kTableOptimizerKey, kOptimizerNames),
                     file.number<double>(kTableRateKey)};
  recipe.optimizer.aggregation_method = archive.choice_field<AggregationMethod>(kAggregationKey, kAggregationNames);
  for_each_training_number(recipe, position, file.schema,
                           [&]<class Number>(const char* key, Number& number) { number = file.number<Number>(key); });
  for_each_recent_number(recipe, file.schema, [&](const char* key, double& number) {
    if (archive.has_field(key)) number = file.number<double>(key);
    if (!std::isfinite(number)) archive.refuse_unknown(key);
  });
  for_each_optional_number(recipe, position, [&]<class Number>(const char* key, Number& number, Number /*usual*/) {
    if (!archive.has_field(key)) return;
    number = file.number<Number>(key);
    if (!(number > 0)) archive.refuse_unknown(key);
  });
  for (const auto& list : lists_of(recipe)) {
    if (!archive.has_field(list.first)) continue;
    io::for_each_item(archive.field(list.first), ',', false, [&](std::string_view item) {
      const std::optional<uint32_t> number = io::parse<uint32_t>(item);
      if (!number) archive.refuse_unknown(list.first);
      list.second->push_back(*number);
    });
  }
}

}  // namespace lacuna::models
