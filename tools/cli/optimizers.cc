#include "tools/cli/optimizers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

namespace lacuna::cli {
namespace {

/// `Concrete` with the options that all optimizers have, and any others that `options` sets.
template <class Concrete, class Options>
optim::Optimizer configured(const OptimizerSettings& settings, Options options) {
  options.learning_rate = settings.learning_rate;
  options.aggregation_method = settings.aggregation_method;
  if constexpr (requires { options.initial_accumulator; }) {
    // The square of one wholly wrong example's gradient in a mean loss. With less, an example that is already well
    // predicted would move a rare weight by the full rate.
    options.initial_accumulator = 1 / std::pow(settings.batch_size, 2);
  }
  return Concrete(options);
}

struct OptimizerChoice {
  std::string_view name;
  /// For a model of one feature.
  double rate;
  /// Each feature adds its own step to the logit, so the rate is divided by their number to this power.
  double feature_power;
  optim::Optimizer (*make)(const OptimizerSettings&);
};

constexpr std::array<OptimizerChoice, 8> kOptimizers{{
    {"sgd", 4, 1, [](const auto& with) { return configured<optim::Sgd>(with, optim::SgdOptions{}); }},
    {"momentum", 1, 1, [](const auto& with) { return configured<optim::Momentum>(with, optim::MomentumOptions{}); }},
    {"nesterov", 1, 1,
     [](const auto& with) { return configured<optim::Momentum>(with, optim::MomentumOptions{.nesterov = true}); }},
    {"adagrad", 0.3, 0.5, [](const auto& with) { return configured<optim::Adagrad>(with, optim::AdagradOptions{}); }},
    {"row_wise_adagrad", 0.3, 0.5,
     [](const auto& with) { return configured<optim::RowWiseAdagrad>(with, optim::RowWiseAdagradOptions{}); }},
    {"adam", 0.02, 0.5,
     [](const auto& with) { return configured<optim::Adam>(with, optim::AdamOptions{.update_all_rows = true}); }},
    {"lazy_adam", 0.02, 0.5,
     [](const auto& with) { return configured<optim::LazyAdam>(with, optim::LazyAdamOptions{}); }},
    {"ftrl", 0.3, 0.5, [](const auto& with) { return configured<optim::Ftrl>(with, optim::FtrlOptions{}); }},
}};

const OptimizerChoice& optimizer_named(std::string_view name) {
  const auto* const found = std::ranges::find(kOptimizers, name, &OptimizerChoice::name);
  if (found == kOptimizers.end()) throw Error("there is no optimizer " + std::string(name));
  return *found;
}

}  // namespace

std::vector<std::string> optimizer_names() {
  std::vector<std::string> names(kOptimizers.size());
  std::ranges::transform(kOptimizers, names.begin(), &OptimizerChoice::name);
  return names;
}

std::vector<std::string> aggregation_names() { return {"default", "add_n", "tree", "experimental_tree"}; }

double default_learning_rate(const std::string& optimizer, double feature_count) {
  const OptimizerChoice& choice = optimizer_named(optimizer);
  return choice.rate / std::pow(feature_count, choice.feature_power);
}

optim::Optimizer make_optimizer(const OptimizerSettings& settings) {
  return optimizer_named(settings.name).make(settings);
}

}  // namespace lacuna::cli
