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

#include "graph/random.h"
#include "graph/store/row_view.h"
#include "graph/store/shard.h"

namespace lacuna::detail {

class ChangedRows;

inline constexpr size_t kMostStateArrays = 2;

/// Some rows of a variable, for one task to update.
struct RowsToUpdate {
  int64_t width() const { return weights.width; }
  /// Where in `weights` the row lies that row i of `gradient` belongs to.
  int64_t position(int64_t i) const { return rows != nullptr ? rows[i] : i; }
  /// A number for that row that does not depend on where the row lies, nor on the rank that holds it.
  int64_t identity(int64_t i) const {
    const int64_t id = ids != nullptr ? ids[i] : first_id + i;
    return shard.is_part() && !shard.is_keyed ? shard.row_at(id) : id;
  }

  /// Row i of `gradient` belongs to row `rows[i]` of the variable or, if `rows` is null, to row i.
  const int64_t* rows = nullptr;
  int64_t count = 0;
  /// The number of further entries of `rows`, after `count`, that the task will update next. They are only prefetched.
  int64_t rows_to_come = 0;
  /// `count` adjacent rows, each as wide as a row of `weights`.
  const float* gradient = nullptr;
  RowView weights{};
  /// One view for each of the rule's state arrays. A row-wise rule's state has rows of width 1.
  std::array<RowView, kMostStateArrays> state{};

  float rate = 0;
  float weight_decay = 0;
  /// The number of this update of the variable, counted from 1. Set only if the rule `counts_updates`.
  int64_t update_number = 0;
  /// Null unless the variable is a table.
  ChangedRows* changed = nullptr;
  /// True if the step has only one thread.
  bool is_alone = false;

  // The rest is for rounding bfloat16 weights.
  const RandomStream* rounding = nullptr;
  /// The id by which the gradient names each of its rows or, if this is null, the ids from `first_id` on.
  const int64_t* ids = nullptr;
  int64_t first_id = 0;
  /// If this is a part of the table, the ids are its slots.
  Shard shard{};
};

struct Rule {
  struct State {
    std::string_view name;
    double initial_value = 0;
  };

  virtual ~Rule() = default;
  virtual void apply(const RowsToUpdate& rows) const = 0;

  /// The rule's name in the graph and in checkpoints, such as "lazy_adam".
  std::string_view name;
  /// The rule's own settings as text for graph dumps. Each starts with a comma, as in ", beta1=0.9, beta2=0.999".
  std::string settings;
  std::vector<State> state;
  /// True if the state has one value for each row instead of one for each weight.
  bool row_wise = false;
  bool counts_updates = false;
  /// What the rule does with a gradient that is IndexedSlices.
  enum class Slices { UPDATE_TOUCHED_ROWS, UPDATE_ALL_ROWS, REFUSE } slices = Slices::UPDATE_TOUCHED_ROWS;
};

enum class Range { NOT_NEGATIVE, POSITIVE, BELOW_ONE };

/// Checks one setting of a rule. Throws if the value, rounded to a float, is outside `range`. Otherwise appends the
/// setting to `rule.settings` and returns the float.
float setting(Rule& rule, std::string_view name, double value, Range range);

/// Before it gains a squared gradient, an accumulator becomes `kept` times itself, plus `added`.
struct Forgetting {
  Forgetting() = default;
  /// Checks and records the two settings, as `setting` does.
  Forgetting(Rule& rule, double initial_accumulator, double decay);

  float kept = 1;
  float added = 0;
};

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
  /// The state variables of each variable that the optimizer updates, keyed by the variable's op. The handles keep the
  /// graph alive, so the keys stay valid.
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
