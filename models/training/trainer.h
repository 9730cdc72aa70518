// One model, and its steps.
#pragma once

#include <lacuna/distributed/coded.h>
#include <lacuna/distributed/sharded.h>
#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <functional>
#include <span>

#include "graph/system/ranks.h"
#include "models/training/recipe.h"

namespace lacuna::models {

inline bool is_coded(const TrainOptions& options) { return options.stragglers || options.reduction; }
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

  distributed::World world;
  Strategy strategy;
  /// The ranks that share the reading, each batch and evaluation. In a coded run, rank 0 must not wait for the others.
  /// So every rank then reads and is fed everything, and rank 0 evaluates alone.
  distributed::Team team;
  const detail::Ranks* ranks = detail::Ranks::of(team);
  bool is_sharded;
  int threads;
};

/// A model with its loss.
struct Objective {
  Objective(const ModelSpec& spec, const io::Schema& schema);
  /// The training step, which fetches `loss`.
  Step compile(Runtime& runtime, const Recipe& recipe, const Strategy& strategy) const;

  Model model;
  /// A multiclass task has `classes`, and any other task has `labels`.
  Dense labels;
  Ids classes;
  /// The examples' weights, which add up to about 1.
  Dense weights = model.graph.input("example_weights");
  Dense loss;
};

/// Trains one model. A Trainer takes no memory for the weights until they are first used. If training diverges, it
/// throws a NonFiniteError that names the step.
class Trainer {
 public:
  Trainer(const Recipe& recipe, const io::Dataset& data, double mean_weight, const Cluster& cluster);

  /// Returns the rows' mean loss before the update, or zero if this rank skipped the step.
  double step(std::span<const int64_t> rows);
  /// Scores the model on the rows for which `keep` is true, or on all rows if `keep` is empty. All the ranks of the
  /// Cluster's team call it.
  Scores evaluate(const io::Dataset& data, const std::function<bool(int64_t)>& keep = {});

  Runtime& runtime() { return runtime_; }
  Graph step_graph() const { return step_.graph(); }

 private:
  const io::Dataset& data_;
  ModelSpec spec_;
  double mean_weight_;
  const detail::Ranks* ranks_;
  Objective objective_;
  Runtime runtime_;
  Step step_;
  io::Batch batch_;
};

}  // namespace lacuna::models
