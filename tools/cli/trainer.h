// The training loop, and the search for how long to run it.
#pragma once

#include <lacuna/distributed/world.h>
#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "tools/cli/dataset.h"
#include "tools/cli/model.h"
#include "tools/cli/optimizers.h"
#include "tools/cli/scoring.h"

namespace lacuna::cli {

struct TrainerSettings {
  ModelSpec model{};
  OptimizerSettings optimizer{};
  RuntimeOptions runtime{};
  distributed::World world;
  Strategy strategy;
  /// False on the workers of a coded run, whose weights may be behind.
  bool evaluates = true;
  /// Given the weights of the last whole step when a coded run has lost too many workers.
  std::function<void(const Runtime&)> rescue{};
};

/// One model, from its initial weights. The batches depend only on the seed, the epoch and the rows given, so any two
/// processes make the same ones. Throws NonFiniteError, naming the step, if training diverges.
class Trainer {
 public:
  explicit Trainer(const TrainerSettings& settings);

  /// One pass over `rows` in a shuffled order. Returns their mean loss, each taken before its own update.
  double run_epoch(const Examples& examples, std::vector<int32_t> rows);
  Scores evaluate(const Examples& examples, std::span<const int32_t> rows);

  const Runtime& runtime() const { return runtime_; }
  Graph step_graph() const { return step_.graph(); }

 private:
  /// The batch's loss; zero if this rank skipped the step.
  double run_step(const std::vector<int64_t>& ids, const std::vector<float>& labels);

  std::function<void(const Runtime&)> rescue_;
  uint64_t seed_;
  size_t batch_size_;
  int64_t epochs_done_ = 0;
  Model model_;
  Dense labels_;
  Dense loss_;
  Runtime runtime_;
  Step step_;
};

/// Trains a trial model without some of the rows, and returns the number of epochs after which it did best on those.
int64_t choose_epochs(const TrainerSettings& settings, const Examples& examples);

}  // namespace lacuna::cli
