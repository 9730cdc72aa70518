// One model, and its steps.
#pragma once

#include <lacuna/distributed/coded.h>
#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <functional>
#include <span>

#include "models/training/recipe.h"

namespace lacuna::models {

inline bool is_coded(const TrainOptions& options) { return options.stragglers || options.reduction; }
inline distributed::CodedOptions coded_options(const TrainOptions& options) {
  return {.stragglers = options.stragglers.value_or(0), .reduction = options.reduction.value_or(1)};
}
inline distributed::AllreduceOptions allreduce_options(const TrainOptions& options) {
  return {.algorithm = options.allreduce.value_or(distributed::Algorithm::AUTO),
          .batches = distributed::Batches::PER_RANK};
}

/// Where training runs.
struct Cluster {
  distributed::World world;
  Strategy strategy;
  /// A coded step is fed the whole batch. Otherwise each rank gathers only its own share.
  bool is_coded = false;
  int threads = 0;
};

/// A model with its loss.
struct Objective {
  Objective(const ModelSpec& spec, const io::Schema& schema);
  /// The training step, which fetches `loss`.
  Step compile(Runtime& runtime, const Recipe& recipe, const Strategy& strategy) const;

  Model model;
  Dense labels = model.graph.input("labels");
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
  /// Scores the model on the rows for which `keep` is true, or on all rows if `keep` is empty.
  Scores evaluate(const io::Dataset& data, const std::function<bool(int64_t)>& keep = {});

  Runtime& runtime() { return runtime_; }
  Graph step_graph() const { return step_.graph(); }

 private:
  const io::Dataset& data_;
  double scale_;
  double mean_weight_;
  int shares_;
  int share_;
  Objective objective_;
  Runtime runtime_;
  Step step_;
  io::Batch batch_;
};

}  // namespace lacuna::models
