// What one optimizer's file provides: its state and its arithmetic. optimizer.cc builds the nodes around it.
#pragma once

#include <lacuna/optim/optimizers.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/store/row_view.h"

namespace lacuna::detail {

inline constexpr size_t kMostStateArrays = 2;

/// Some rows of a variable, for one task to update.
struct RowsToUpdate {
  int64_t width() const { return weights.width; }

  /// Row i of `gradient` belongs to row `rows[i]` of the variable or, if `rows` is null, to row i.
  const int64_t* rows = nullptr;
  int64_t count = 0;
  /// How many more of `rows` the task will update next.
  int64_t rows_to_come = 0;
  /// `count` adjacent rows, each as wide as a row of `weights`.
  const float* gradient = nullptr;
  RowView weights{};
  /// One view for each of the rule's state arrays. A row-wise rule's state has rows of width 1.
  std::array<RowView, kMostStateArrays> state{};

  float rate = 0;
  float weight_decay = 0;
  /// Which update of this variable it is, from 1, if the rule counts them.
  int64_t update_number = 0;
};

struct Rule {
  struct State {
    std::string_view name;
    double initial_value = 0;
  };

  virtual ~Rule() = default;
  virtual void apply(const RowsToUpdate& rows) const = 0;

  /// As in the graph and in checkpoints: "lazy_adam".
  std::string_view name;
  /// The settings that are particular to it, each after a comma.
  std::string settings;
  std::vector<State> state;
  /// The state has one value for each row, and not one for each weight.
  bool row_wise = false;
  bool counts_updates = false;
  /// What it does with IndexedSlices.
  enum class Slices { UPDATE_TOUCHED_ROWS, UPDATE_ALL_ROWS, REFUSE } slices = Slices::UPDATE_TOUCHED_ROWS;
};

enum class Range { NOT_NEGATIVE, POSITIVE, BELOW_ONE };

/// Throws if the value, as a float, is outside the range. Otherwise adds it to the rule's `settings` and returns it.
float setting(Rule& rule, std::string_view name, double value, Range range);

/// A rule with the options that all optimizers have.
struct Method {
  std::shared_ptr<const Rule> rule;
  optim::Schedule learning_rate;
  float weight_decay = 0;
};

struct OptimizerState {
  Method method;
  std::optional<double> clip_norm;
  AggregationMethod aggregation_method;
  /// By the op of each variable that it has updated. The handles keep that variable's graph, and so its op, alive.
  std::map<const Op*, std::vector<Value>> state{};
};

template <class ConcreteRule, class Options>
std::shared_ptr<OptimizerState> make_optimizer(ConcreteRule rule, const Options& options) {
  if (options.weight_decay != 0) setting(rule, "weight_decay", options.weight_decay, Range::NOT_NEGATIVE);
  if (options.clip_norm) setting(rule, "clip_norm", *options.clip_norm, Range::POSITIVE);
  Method method{std::make_shared<ConcreteRule>(std::move(rule)), options.learning_rate,
                static_cast<float>(options.weight_decay)};
  return std::make_shared<OptimizerState>(
      OptimizerState{std::move(method), options.clip_norm, options.aggregation_method});
}

}  // namespace lacuna::detail
