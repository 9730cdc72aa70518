// One model, and its steps.
#pragma once

#include <lacuna/distributed/coded.h>
#include <lacuna/distributed/sharded.h>
#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <span>

#include "graph/runtime/state.h"
#include "graph/system/ranks.h"
#include "models/run/objective.h"

namespace lacuna::models {

inline bool is_coded(const TrainOptions& options) { return options.stragglers || options.reduction; }
inline bool is_grouped(const TrainOptions& options) {
  return is_coded(options) && (options.no_coordinator || options.shard_tables);
}
inline bool has_coordinator(const TrainOptions& options) { return is_coded(options) && !is_grouped(options); }
inline distributed::GroupOptions group_options(const TrainOptions& options) {
  return {.stragglers = options.stragglers.value_or(0), .reduction = options.reduction.value_or(1)};
}
inline distributed::CodedOptions coded_options(const TrainOptions& options) {
  return {.stragglers = options.stragglers.value_or(0), .reduction = options.reduction.value_or(1)};
}
inline distributed::AllreduceOptions allreduce_options(const TrainOptions& options) {
  return {.algorithm = options.allreduce.value_or(distributed::Algorithm::AUTO),
          .batches = distributed::Batches::SHARES};
}
inline distributed::ShardedOptions sharded_options() { return {.batches = distributed::Batches::SHARES}; }

/// Where training runs.
struct Cluster {
  Cluster(const TrainOptions& options, const distributed::World& job);

  bool leads() const { return world.rank() == 0; }
  bool evaluates() const { return leads() || ranks != nullptr; }
  bool saves() const { return leads() || is_sharded; }
  /// The rows of a batch that this rank feeds, if it holds them all.
  template <class Row>
  std::span<Row> share_of(std::span<Row> rows) const {
    if (ranks == nullptr) return rows;
    const auto bound = [&](int rank) { return rows.begin() + std::ssize(rows) * rank / ranks->size(); };
    return {bound(ranks->rank()), bound(ranks->rank() + 1)};
  }

  distributed::World world;
  Strategy strategy;
  /// The ranks that share the reading, each batch and evaluation. A coordinator must not wait for the others.
  /// So every rank then reads and is fed everything, and rank 0 evaluates alone.
  distributed::Team team;
  const detail::Ranks* ranks = detail::Ranks::of(team);
  /// Null unless the World's ranks are groups. All the members of group 0 then lead.
  detail::GroupMember* member;
  bool is_sharded;
  int threads;
};

/// Trains one model. A Trainer takes no memory for the weights until they are first used. If training diverges, it
/// throws a NonFiniteError that names the step.
class Trainer {
 public:
  Trainer(const Recipe& recipe, const io::Schema& schema, const Cluster& cluster);

  /// Gives a new model the weights that the options name. Returns lines for the user.
  std::vector<std::string> start(const TrainOptions& options, const io::Schema& schema);
  /// Returns the examples' mean loss before the update, or zero if a worker skipped the step.
  double step(std::span<const Feed> feeds);

  /// A line about the model's size and its optimizers.
  std::string describe(const Recipe& recipe) const;

  const ModelSpec& spec() const { return spec_; }
  /// Scales the numbers as this spec does. It has the same graph.
  void set_spreads(const ModelSpec& spec, const io::Schema& schema);
  void set_scale(double scale) { spec_.scale = scale; }
  const Objective& objective() const { return objective_; }
  const Model& model() const { return objective_.model; }
  Runtime& runtime() { return runtime_; }
  const detail::Threads& threads() const { return detail::state_of(runtime_).threads; }
  Graph step_graph() const { return step_.graph(); }

 private:
  ModelSpec spec_;
  Objective objective_;
  Runtime runtime_;
  Step step_;
};

}  // namespace lacuna::models
