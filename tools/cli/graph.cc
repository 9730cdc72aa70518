// `lacuna graph`: the training step of a ready-made model, at any stage.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/io/picture.h>

#include <algorithm>

#include "distributed/placement/preview.h"
#include "graph/passes/program.h"
#include "io/features/stored_rows.h"
#include "io/text/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/model_file.h"
#include "tools/cli/trainer.h"
#include "tools/cli/usage.h"

namespace lacuna::cli {
namespace {

/// Without a model file, there is no data to tell the sizes.
io::Schema stand_in_schema(io::Task task) {
  constexpr size_t kColumns = 10;
  return detail::DatasetAccess::schema(std::make_shared<detail::SchemaData>(
      detail::SchemaData{.task = task, .hash_rows = 1'000, .columns = std::vector<io::ColumnFeature>(kColumns)}));
}

std::pair<Recipe, io::Schema> model_to_draw(const GraphOptions& options) {
  const TrainOptions& flags = options.training;
  if (options.model.empty()) {
    const io::Schema schema = stand_in_schema(flags.schema.task);
    return {default_recipe(flags, static_cast<double>(schema.ids_per_example())), schema};
  }
  if (flags.model || flags.dim || options.has_task)
    throw UsageError("--model, --dim and --task cannot go with MODEL, which has its own");
  const ModelFile file(options.model);
  Recipe recipe;
  Position position;
  file.read_training(recipe, position);
  recipe.optimizer.name = flags.optimizer.value_or(recipe.optimizer.name);
  recipe.optimizer.aggregation_method = flags.aggregation_method.value_or(recipe.optimizer.aggregation_method);
  recipe.l2 = flags.l2.value_or(recipe.l2);
  return {recipe, file.schema};
}

Strategy strategy_to_draw(const GraphOptions& options) try {
  const TrainOptions& flags = options.training;
  if (!flags.is_coded())
    return detail::preview_allreduce(options.ranks.value_or(flags.allreduce ? 2 : 1), flags.allreduce_options());
  const distributed::CodedOptions code = flags.coded_options();
  return detail::preview_coded(options.ranks.value_or(code.stragglers + code.reduction + 1), code);
} catch (const Error& error) {
  throw UsageError(error.what());
}

Graph graph_at_stage(const GraphOptions& options, const Recipe& recipe, const io::Schema& schema) {
  const Strategy strategy = strategy_to_draw(options);
  const Objective objective(recipe.model, schema);
  if (options.stage == "forward")
    return detail::rewrite({objective.model.graph, {detail::Access::id(objective.loss)}}, "forward", detail::keep)
        .graph;
  std::vector<std::string> stages{"forward"};
  std::optional<Graph> wanted;
  Runtime runtime(objective.model.graph, {.after_pass = [&](std::string_view pass, const Graph& graph) {
                    stages.emplace_back(pass);
                    if (pass == options.stage || options.stage == "final") wanted = graph;
                  }});
  objective.compile(runtime, recipe, strategy);
  if (wanted) return *wanted;
  throw UsageError(
      fmt::format("--stage: {} is not one of {}, final", io::quote(options.stage), fmt::join(stages, ", ")));
}

std::string dot_of(const Graph& graph, const PictureOptions& options) try {
  return to_dot(graph, options);
} catch (const Error& error) {
  throw UsageError(fmt::format("--collapse: {}", error.what()));
}

}  // namespace

void draw_graph(const GraphOptions& options) {
  check_usage(options);
  const auto [recipe, schema] = model_to_draw(options);
  const Graph graph = graph_at_stage(options, recipe, schema);
  const std::string dot = dot_of(graph, options.picture);
  if (options.out.empty()) return print_result(dot);
  io::save_picture(graph, options.out, options.picture);
}

}  // namespace lacuna::cli
