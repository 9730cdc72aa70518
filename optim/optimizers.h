// Optimizers. For a gradient that is IndexedSlices, an optimizer first sums repeated rows. It then changes the weights
// and the state of those rows only.
//
// Every options struct has these four fields:
//   learning_rate       a number or a Schedule
//   weight_decay        subtracts learning_rate * weight_decay * w from each weight w that is updated, as AdamW does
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

/// The base class of the optimizers. Any optimizer may be stored by value as an Optimizer. An optimizer and its copies
/// keep one set of state for each variable, even if they build several updates for that variable.
class Optimizer {
 public:
  /// `compute_gradients`, then `apply_gradients`.
  Update minimize(Dense loss, SourceLocation where = {});
  Update minimize(Dense loss, const std::vector<Value>& variables, SourceLocation where = {});

  /// The gradients of all the trainable variables that the loss depends on.
  std::vector<Gradient> compute_gradients(Dense loss, SourceLocation where = {}) const;
  /// The gradients of `variables`. It is an Error if a variable is frozen, or if the loss does not depend on it.
  std::vector<Gradient> compute_gradients(Dense loss, const std::vector<Value>& variables,
                                          SourceLocation where = {}) const;

  /// Builds the update that applies the gradients. If a gradient is not finite, the step throws NonFiniteError and
  /// changes no variable.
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
  /// The default is small compared with the squared gradient of a mean loss. It is still large enough to keep rounding
  /// noise in a gradient from becoming a full step.
  double initial_accumulator = 1e-6;
  double epsilon = 1e-10;
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
  /// Each update of a weight first moves its accumulator back towards the initial one, and keeps this share of the
  /// distance. Below 1, the steps stop shrinking after about 1 / (1 - decay) updates, which suits data that changes.
  double accumulator_decay = 1;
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
  double accumulator_decay = 1;
};

/// Adagrad with one accumulator for each row. Each update adds the mean of the row's g^2 to the accumulator. A
/// parameter's rows lie along its first axis.
class RowWiseAdagrad : public Optimizer {
 public:
  explicit RowWiseAdagrad(const RowWiseAdagradOptions& options = {});
};

struct AdamOptions {
  Schedule learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// Exact Adam changes every row of a table in every step, so Adam refuses IndexedSlices unless this option is set.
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

/// Adam that changes only the rows in the gradient. t still counts the updates of the whole table. With a dense
/// gradient, LazyAdam is the same as Adam.
class LazyAdam : public Optimizer {
 public:
  explicit LazyAdam(const LazyAdamOptions& options = {});
};

struct FtrlOptions {
  Schedule learning_rate = 0.05;
  double initial_accumulator = 1e-6;
  double l1 = 0;
  double l2 = 0;
  /// FTRL computes w from z in each step, so its weight decay adds rate * weight_decay * w to z.
  double weight_decay = 0;
  std::optional<double> clip_norm{};
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;
  double accumulator_decay = 1;
};

/// FTRL-Proximal:
///   a' = a + g^2
///   z += rate g - (sqrt(a') - sqrt(a)) w
///   w = (clamp(z, -rate l1, rate l1) - z) / (sqrt(a') + 2 rate l2)
/// The larger `initial_accumulator` is compared with a weight's first g^2, the more of the weight's initial value is
/// lost in its first update.
class Ftrl : public Optimizer {
 public:
  explicit Ftrl(const FtrlOptions& options = {});
};

}  // namespace lacuna::optim
