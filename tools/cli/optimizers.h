// The optimizers by name, with defaults that suit the ready-made models.
#pragma once

#include <lacuna/optim/optimizers.h>

#include <cstdint>
#include <string>
#include <vector>

namespace lacuna::cli {

std::vector<std::string> optimizer_names();

/// In the order of AggregationMethod.
std::vector<std::string> aggregation_names();

double default_learning_rate(const std::string& optimizer, double feature_count);

struct OptimizerSettings {
  /// One of `optimizer_names()`.
  std::string name{};
  double learning_rate = 0;
  int64_t batch_size = 1;
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
};

optim::Optimizer make_optimizer(const OptimizerSettings& settings);

}  // namespace lacuna::cli
