#include "models/training/trainer.h"

#include <fmt/format.h>

#include <cmath>

namespace lacuna::models {

Cluster::Cluster(const TrainOptions& options, const distributed::World& job)
    : world(job),
      strategy(options.shard_tables ? distributed::sharded(job, sharded_options())
               : is_coded(options)  ? distributed::coded(job, coded_options(options))
                                    : distributed::allreduce(job, allreduce_options(options))),
      team(is_coded(options) ? distributed::Team() : distributed::Team(job)),
      is_sharded(options.shard_tables),
      threads(options.threads) {}

std::span<const int64_t> Cluster::share_of(std::span<const int64_t> rows) const {
  if (ranks == nullptr) return rows;
  const auto bound = [&](int rank) { return rows.begin() + std::ssize(rows) * rank / ranks->size(); };
  return {bound(ranks->rank()), bound(ranks->rank() + 1)};
}

Trainer::Trainer(const Recipe& recipe, const io::Schema& schema, const Cluster& cluster)
    : spec_(recipe.model),
      objective_(recipe.model, schema),
      runtime_(objective_.model.graph, {.seed = recipe.seed, .threads = cluster.threads}),
      step_(objective_.compile(runtime_, recipe, cluster.strategy)) {}

double Trainer::step(std::span<const Feed> feeds) {
  const Result result = step_(feeds);
  const double loss = result.skipped() ? 0 : result.scalar(objective_.loss) * spec_.scale * spec_.scale;
  if (std::isfinite(loss)) return loss;
  throw NonFiniteError(fmt::format("step {}: the loss is not finite; lower the learning rate", runtime_.step_count()));
}

}  // namespace lacuna::models
