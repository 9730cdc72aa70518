// Optimizers. Given IndexedSlices, they merge repeated rows and then change the touched rows only, state included.
//
// Every options struct has these four:
//   learning_rate       a number or a Schedule
//   weight_decay        takes learning_rate * weight_decay * w off each weight that the step touches, as AdamW does
//   clip_norm           if set, clips this optimizer's gradients to that global norm
//   aggregation_method  how `compute_gradients` sums the terms of a gradient
#pragma once

#include <lacuna/autodiff/gradients.h>
#include <lacuna/graph/graph.h>
#include <lacuna/optim/schedule.h>

#include <memory>
#include <optional>
#include <vector>

namespace lacuna::detail {
struct OptimizerState;
}

namespace lacuna::optim {

struct Gradient {
  /// A Parameter or a Table.
  Value variable{};
  /// Dense or, for a table, IndexedSlices.
  Value value{};
};

/// The Euclidean norm of all the gradients together, with repeated rows merged first.
Dense global_norm(const std::vector<Gradient>& gradients, SourceLocation where = {});

/// Scales all the gradients by one factor, so that their global norm is at most `max_norm`.
std::vector<Gradient> clip_by_global_norm(const std::vector<Gradient>& gradients, double max_norm,
                                          SourceLocation where = {});

/// What all optimizers offer. Any of them may be stored as an Optimizer by value. An optimizer and its copies keep one
/// set of state for each variable, however many updates they make for it.
class Optimizer {
 public:
  /// `compute_gradients`, then `apply_gradients`.
  Update minimize(Dense loss, SourceLocation where = {});
  Update minimize(Dense loss, const std::vector<Value>& variables, SourceLocation where = {});

  /// For every trainable variable that the loss depends on.
  std::vector<Gradient> compute_gradients(Dense loss, SourceLocation where = {}) const;
  /// For these variables. It is an Error if one is frozen or if the loss does not depend on it.
  std::vector<Gradient> compute_gradients(Dense loss, const std::vector<Value>& variables,
                                          SourceLocation where = {}) const;

  /// A step with this update throws NonFiniteError, and writes nothing, if a gradient is not finite.
  Update apply_gradients(const std::vector<Gradient>& gradients, SourceLocation where = {});

 protected:
  explicit Optimizer(std::shared_ptr<detail::OptimizerState> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<detail::OptimizerState> state_;
};

struct SgdOptions {
  Schedule learning_rate = 0.01;
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
};

/// w -= rate g
class Sgd : public Optimizer {
 public:
  explicit Sgd(const SgdOptions& options = {});
};

struct MomentumOptions {
  Schedule learning_rate = 0.01;
  double momentum = 0.9;
  bool nesterov = false;
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
};

/// v = momentum v + g;  w -= rate v  or, with `nesterov`,  w -= rate (g + momentum v)
class Momentum : public Optimizer {
 public:
  explicit Momentum(const MomentumOptions& options = {});
};

struct AdagradOptions {
  Schedule learning_rate = 0.05;
  /// Small beside the square of a mean loss's gradient, yet large enough that rounding noise does not become a step.
  double initial_accumulator = 1e-6;
  double epsilon = 1e-10;
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
};

/// a += g^2;  w -= rate g / (sqrt(a) + epsilon)
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const AdagradOptions& options = {});
};

struct RowWiseAdagradOptions {
  Schedule learning_rate = 0.05;
  double initial_accumulator = 1e-6;
  double epsilon = 1e-10;
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
};

/// Adagrad with one accumulator for each row, which gains the mean of the row's g^2. A parameter's rows lie along its
/// first axis.
class RowWiseAdagrad : public Optimizer {
 public:
  explicit RowWiseAdagrad(const RowWiseAdagradOptions& options = {});
};

struct AdamOptions {
  Schedule learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Exact Adam moves every row of a table in every step, so it refuses IndexedSlices unless this is set.
  bool update_all_rows = false;
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
};

/// m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2;  w -= rate m' / (sqrt(v') + epsilon),
/// where m' = m / (1 - beta1^t) and v' = v / (1 - beta2^t) in the variable's t-th update.
class Adam : public Optimizer {
 public:
  explicit Adam(const AdamOptions& options = {});
};

struct LazyAdamOptions {
  Schedule learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
};

/// Adam on the touched rows only; t still counts the updates of the whole table. On a dense gradient it is Adam.
class LazyAdam : public Optimizer {
 public:
  explicit LazyAdam(const LazyAdamOptions& options = {});
};

struct FtrlOptions {
  Schedule learning_rate = 0.05;
  double initial_accumulator = 1e-6;
  double l1 = 0;
  double l2 = 0;
  /// FTRL solves for w afresh in each step, so here decay adds rate * weight_decay * w to z.
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
};

/// FTRL-Proximal:  a' = a + g^2;  z += rate g - (sqrt(a') - sqrt(a)) w;
/// w = (clamp(z, -rate l1, rate l1) - z) / (sqrt(a') + 2 rate l2).  A weight forgets its initial value to the extent
/// that `initial_accumulator` outweighs its first g^2.
class Ftrl : public Optimizer {
 public:
  explicit Ftrl(const FtrlOptions& options = {});
};

}  // namespace lacuna::optim
