#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/io/picture.h>
#include <lacuna/models/drawing.h>

#include <algorithm>

#include <lacuna/models/training.h>
#include "distributed/groups/groups.h"
#include "distributed/placement/preview.h"
#include "graph/passes/program.h"
#include "io/rows/stored_rows.h"
#include "io/text/text.h"
#include "models/file/model_archive.h"
#include "models/kinds/training.h"
#include "models/run/option_checks.h"
#include "models/run/trainer.h"

namespace lacuna::models {
namespace {

/// Without a model file, there is no data to tell the sizes.
io::Schema stand_in_schema(io::Task task) {
  std::vector<io::ColumnFeature> columns(10);
  if (task == io::Task::RANKING) columns = {{.name = "user"}, {.name = "item"}};
  const io::Classes classes{.all = std::vector<std::string>(task == io::Task::MULTICLASS ? 3 : 0)};
  return detail::DatasetAccess::schema(std::make_shared<detail::SchemaData>(
      detail::SchemaData{.task = task, .classes = classes, .hash_rows = 1'000, .columns = columns}));
}

std::pair<Recipe, io::Schema> model_to_draw(const DrawOptions& options) {
  const TrainOptions& training = options.training;
  if (training.resume.empty() && graph_needs_rows(training))
    throw OptionError("this model's graph depends on the data; name a saved MODEL, or train with {.graph}");
  if (training.resume.empty()) {
    const io::Schema schema = stand_in_schema(training.schema.task);
    return {default_recipe(training, static_cast<double>(schema.ids_per_example())), schema};
  }
  if (training.model || training.dim)
    throw OptionError("{.model} and {.dim} cannot go with a saved model, which has its own");
  const ModelArchive file(training.resume);
  Recipe recipe;
  Position position;
  if (file.is_packed()) {
    TrainOptions usual{.schema = {.task = file.schema.task()}, .model = file.spec.type};
    recipe = default_recipe(usual, static_cast<double>(std::max<int64_t>(1, file.schema.ids_per_example())));
    recipe.model = file.spec;
  } else {
    read_recipe(file, recipe, position);
  }
  recipe.optimizer.type = training.optimizer.value_or(recipe.optimizer.type);
  recipe.optimizer.aggregation_method = training.aggregation_method.value_or(recipe.optimizer.aggregation_method);
  recipe.l2 = training.l2.value_or(recipe.l2);
  // The picture is of a training step, which int8 tables have no part in.
  Table::Precision& precision = recipe.model.table_precision;
  precision =
      training.table_precision.value_or(precision == Table::Precision::INT8 ? Table::Precision::FLOAT32 : precision);
  return {recipe, file.schema};
}

Strategy strategy_to_draw(const DrawOptions& options) try {
  const TrainOptions& training = options.training;
  const distributed::CodedOptions code = coded_options(training);
  const int load = code.stragglers + code.reduction;
  if (has_coordinator(training)) return detail::preview_coded(options.ranks.value_or(load + 1), code);
  const bool is_distributed = training.shard_tables || training.allreduce || is_grouped(training);
  int ranks = options.ranks.value_or(is_distributed ? 2 * load : 1);
  const std::string coding =
      is_grouped(training) && ranks > 1 ? detail::groups::describe_coding(group_options(training)) : "";
  ranks = detail::groups::count_groups(ranks, group_options(training));
  if (!training.shard_tables) return detail::preview_allreduce(ranks, allreduce_options(training), coding);
  // The stand-in's tables are small, and the picture is to show them sharded.
  distributed::ShardedOptions sharding = sharded_options();
  if (training.resume.empty()) sharding.min_bytes = 0;
  return detail::preview_sharded(ranks, sharding, coding);
} catch (const Error& error) {
  throw OptionError(error.what());
}

Graph graph_at_stage(const DrawOptions& options, const Recipe& recipe, const io::Schema& schema) {
  const Strategy strategy = strategy_to_draw(options);
  const Objective objective(recipe, schema);
  if (options.stage == "forward")
    return detail::rewrite({objective.model.graph, {detail::Access::id(objective.model.objective)}}, "forward",
                           detail::keep)
        .graph;
  std::vector<std::string> stages{"forward"};
  std::optional<Graph> wanted;
  Runtime runtime(objective.model.graph, {.after_pass = [&](std::string_view pass, const Graph& graph) {
                    stages.emplace_back(pass);
                    if (pass == options.stage || options.stage == "final") wanted = graph;
                  }});
  objective.compile(runtime, recipe, strategy);
  if (wanted) return *wanted;
  throw OptionError(
      fmt::format("{{.stage}}: {} is not one of {}, final", io::quote(options.stage), fmt::join(stages, ", ")));
}

std::string dot_of(const Graph& graph, const PictureOptions& options) try {
  return to_dot(graph, options);
} catch (const Error& error) {
  throw OptionError(fmt::format("{{.collapse}}: {}", error.what()));
}

}  // namespace

std::string draw(const DrawOptions& options) {
  check_options(options);
  const auto [recipe, schema] = model_to_draw(options);
  const Graph graph = graph_at_stage(options, recipe, schema);
  std::string dot = dot_of(graph, options.picture);
  if (!options.out.empty()) io::save_picture(graph, options.out, options.picture);
  return dot;
}

}  // namespace lacuna::models
