// The optimizers by type, with their default rates.
#pragma once

#include <lacuna/models/training.h>
#include <lacuna/optim/optimizers.h>

#include <cmath>
#include <cstdint>
#include <memory>

namespace lacuna::models {

double default_learning_rate(OptimizerType optimizer, double feature_count);
/// The same for a Network, whose depth is not known.
double deep_learning_rate(OptimizerType optimizer, bool is_for_tables);

struct OptimizerSettings {
  std::string_view name() const { return kOptimizerNames[static_cast<size_t>(type)]; }
  /// The square of one wholly wrong example's gradient in a mean loss. With less, an example that is already well
  /// predicted would move a rare weight by the full rate.
  double initial_accumulator() const { return 1 / std::pow(batch_size, 2); }

  OptimizerType type = OptimizerType::ADAGRAD;
  double learning_rate = 0;
  int64_t batch_size = 1;
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
  /// If above 0, the rate halves in each such number of steps after `first_step`, down to a sixteenth.
  int64_t half_life = 0;
  int64_t first_step = 0;
  /// The accumulators then forget, so that the rate does not fall without limit.
  bool is_for_stream = false;
  /// The rate is multiplied by the factor once for each plateau.
  double plateau_factor = 1;
  /// If true, the rate falls to 0 at the end of the run. Deep layers would otherwise end wherever the last batches
  /// threw them.
  bool cools = false;
  /// False if the optimizer updates only tables.
  bool has_layers = true;
  /// The run sets this between epochs, and every copy of the settings shares it.
  struct Stage {
    int64_t plateaus = 0;
    /// The steps over which the rate falls to 0, once the last epoch has begun.
    int64_t cooling_begin = 0;
    int64_t cooling_steps = 0;
    /// A factor on the rate, if the optimizer has layers.
    double layer_share = 1;
  };
  std::shared_ptr<Stage> stage = std::make_shared<Stage>();
};

optim::Schedule schedule_of(const OptimizerSettings& settings);
optim::Optimizer make_optimizer(const OptimizerSettings& settings);

}  // namespace lacuna::models
