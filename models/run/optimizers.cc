#include "models/run/optimizers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace lacuna::models {
namespace {

/// `Concrete` with the options that all optimizers have, and any others that `options` sets.
template <class Concrete, class Options>
optim::Optimizer configured(const OptimizerSettings& settings, Options options) {
  options.learning_rate = schedule_of(settings);
  options.aggregation_method = settings.aggregation_method;
  if constexpr (requires { options.initial_accumulator; }) {
    constexpr double kUpdatesRemembered = 4096;
    options.initial_accumulator = settings.initial_accumulator();
    if (settings.is_for_stream) options.accumulator_decay = 1 - 1 / kUpdatesRemembered;
  }
  return Concrete(options);
}

struct KnownOptimizer {
  /// For a model of one feature.
  double rate;
  /// Each feature adds its own step to the logit, so the rate is divided by their number to this power.
  double feature_power;
  optim::Optimizer (*make)(const OptimizerSettings&);
};

/// In the order of OptimizerType.
constexpr std::array<KnownOptimizer, kOptimizerNames.size()> kOptimizers{{
    {4, 1, [](const auto& with) { return configured<optim::Sgd>(with, optim::SgdOptions{}); }},
    {1, 1, [](const auto& with) { return configured<optim::Momentum>(with, optim::MomentumOptions{}); }},
    {1, 1,
     [](const auto& with) { return configured<optim::Momentum>(with, optim::MomentumOptions{.nesterov = true}); }},
    {0.3, 0.5, [](const auto& with) { return configured<optim::Adagrad>(with, optim::AdagradOptions{}); }},
    {0.3, 0.5,
     [](const auto& with) { return configured<optim::RowWiseAdagrad>(with, optim::RowWiseAdagradOptions{}); }},
    {0.02, 0.5,
     [](const auto& with) { return configured<optim::Adam>(with, optim::AdamOptions{.update_all_rows = true}); }},
    {0.02, 0.5, [](const auto& with) { return configured<optim::LazyAdam>(with, optim::LazyAdamOptions{}); }},
    {0.3, 0.5, [](const auto& with) { return configured<optim::Ftrl>(with, optim::FtrlOptions{}); }},
}};

}  // namespace

double default_learning_rate(OptimizerType optimizer, double feature_count) {
  const KnownOptimizer& choice = kOptimizers.at(static_cast<size_t>(optimizer));
  return choice.rate / std::pow(feature_count, choice.feature_power);
}

double deep_learning_rate(OptimizerType optimizer, bool is_for_tables) {
  // In the order of OptimizerType. A row gets its gradient from few of a batch's examples, so it needs the higher rate.
  constexpr std::array<double, kOptimizerNames.size()> kLayers{0.1, 0.02, 0.02, 0.03, 0.03, 0.001, 0.001, 0.03};
  constexpr std::array<double, kOptimizerNames.size()> kTables{2, 0.4, 0.4, 0.1, 0.1, 0.003, 0.003, 0.1};
  return (is_for_tables ? kTables : kLayers).at(static_cast<size_t>(optimizer));
}

optim::Schedule schedule_of(const OptimizerSettings& settings) {
  if (settings.half_life == 0 && settings.plateau_factor == 1 && !settings.cools) return settings.learning_rate;
  std::string description = fmt::to_string(settings.learning_rate);
  if (settings.half_life > 0)
    description += fmt::format(", halved every {} steps from step {}", settings.half_life, settings.first_step);
  if (settings.plateau_factor != 1) description += fmt::format(", times {} on a plateau", settings.plateau_factor);
  if (settings.cools) description += ", falling to 0 in the last epoch";
  return {description, [settings](int64_t step) {
            constexpr double kMostHalvings = 4;
            const double halvings = settings.half_life == 0 ? 0
                                                            : static_cast<double>(step - settings.first_step) /
                                                                  static_cast<double>(settings.half_life);
            const auto [plateaus, begin, steps, layer_share] = *settings.stage;
            const double cooled =
                steps == 0 ? 0
                           : std::clamp(static_cast<double>(step - begin) / static_cast<double>(steps + 1), 0.0, 1.0);
            return settings.learning_rate * (1 - cooled) * std::exp2(-std::clamp(halvings, 0.0, kMostHalvings)) *
                   std::pow(settings.plateau_factor, plateaus) * (settings.has_layers ? layer_share : 1);
          }};
}

optim::Optimizer make_optimizer(const OptimizerSettings& settings) {
  return kOptimizers.at(static_cast<size_t>(settings.type)).make(settings);
}

}  // namespace lacuna::models
