// The optimizers by type, with defaults that suit the ready-made models.
#pragma once

#include <lacuna/models/training.h>
#include <lacuna/optim/optimizers.h>

#include <cstdint>

namespace lacuna::models {

double default_learning_rate(OptimizerType optimizer, double feature_count);

struct OptimizerSettings {
  std::string_view name() const { return kOptimizerNames[static_cast<size_t>(type)]; }

  OptimizerType type = OptimizerType::ADAGRAD;
  double learning_rate = 0;
  int64_t batch_size = 1;
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
  /// If above 0, the rate is `first_share` of `learning_rate` at `first_step`. It then halves in each such number of
  /// steps, down to a sixteenth of that.
  int64_t half_life = 0;
  int64_t first_step = 0;
  double first_share = 1;
};

optim::Optimizer make_optimizer(const OptimizerSettings& settings);

}  // namespace lacuna::models
