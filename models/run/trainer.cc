#include "models/run/trainer.h"

#include <fmt/format.h>

#include <cmath>

#include "distributed/groups/groups.h"
#include "io/text/text.h"
#include "models/file/starting.h"

namespace lacuna::models {

Cluster::Cluster(const TrainOptions& options, const distributed::World& job)
    : world(job),
      strategy(options.shard_tables       ? distributed::sharded(job, sharded_options())
               : has_coordinator(options) ? distributed::coded(job, coded_options(options))
                                          : distributed::allreduce(job, allreduce_options(options))),
      team(has_coordinator(options) ? distributed::Team() : distributed::Team(job)),
      member(detail::groups::member_of(job)),
      is_sharded(options.shard_tables),
      threads(options.threads) {}

Trainer::Trainer(const Recipe& recipe, const io::Schema& schema, const Cluster& cluster)
    : spec_(recipe.model),
      objective_(recipe, schema),
      runtime_(objective_.model.graph, {.seed = recipe.seed, .threads = cluster.threads}),
      step_(objective_.compile(runtime_, recipe, cluster.strategy)) {}

std::vector<std::string> Trainer::start(const TrainOptions& options, const io::Schema& schema) {
  std::vector<std::string> lines;
  if (!options.start_from.empty()) lines.push_back(start_from(options.start_from, model(), schema, runtime_));
  for (const std::string& wish : options.start_tables) lines.push_back(start_table(wish, model(), schema, runtime_));
  return lines;
}

std::string Trainer::describe(const Recipe& recipe) const {
  const std::optional<int64_t> keys = recipe.model.keys.max_rows;
  const std::string size =
      keys ? "up to " + io::counted(*keys, "key") : io::counted(model().weight_count(runtime_), "weight");
  const std::string loss = !model().loss_type
                               ? ""
                               : fmt::format(" with the {} loss{}", kLossNames[static_cast<size_t>(recipe.model.loss)],
                                             recipe.model.has_long_tail ? ", for the labels' long tail" : "");
  const auto& [type, rate] = recipe.tables;
  const std::string tables =
      type && rate ? fmt::format(", and {} at rate {:.3g} for tables,", OptimizerSettings{*type}.name(), *rate) : "";
  return fmt::format("{} model of {}{}; {} at rate {:.3g}{} in batches of {}", recipe.model.name(), size, loss,
                     recipe.optimizer.name(), recipe.optimizer.learning_rate, tables, recipe.optimizer.batch_size);
}

void Trainer::set_spreads(const ModelSpec& spec, const io::Schema& schema) {
  const Model fitted(spec, schema);
  for (size_t i = 0; i < fitted.inputs.size(); ++i) {
    objective_.model.inputs[i].mean = fitted.inputs[i].mean;
    objective_.model.inputs[i].deviation = fitted.inputs[i].deviation;
  }
  objective_.feeder = Feeder(objective_.model, schema);
}

double Trainer::step(std::span<const Feed> feeds) {
  const Result result = step_(feeds);
  const double loss = result.scalar(objective_.model.loss) * spec_.scale * spec_.scale;
  if (std::isfinite(loss)) return loss;
  // A worker knows nothing of a step that it skipped, but a member of a group does.
  if (result.skipped() && detail::state_of(runtime_).replica == nullptr) return 0;
  throw NonFiniteError(fmt::format("step {}: the loss is not finite; lower the learning rate", runtime_.step_count()));
}

}  // namespace lacuna::models
