// The initial values of parameters and tables.
#pragma once

#include <memory>
#include <vector>

namespace lacuna {

namespace detail {
struct InitialValues;
}

/// Says how to fill a new variable. The functions in `init` make Initializers.
/// A random element depends only on the runtime's seed, the variable's name and the element's position. Adding or
/// reordering variables therefore does not change the other variables' values.
class Initializer {
 public:
  explicit Initializer(std::shared_ptr<const detail::InitialValues> values) : values_(std::move(values)) {}

 private:
  friend class Graph;
  std::shared_ptr<const detail::InitialValues> values_;
};

namespace init {

Initializer zeros();
Initializer constant(double value);
/// A normal distribution with mean zero.
Initializer normal(double standard_deviation);
Initializer uniform(double low, double high);
/// Uniform within +-sqrt(6 / (inputs + outputs)), where inputs and outputs are the lengths of the last two axes.
Initializer glorot_uniform();
/// Exactly these values, in row-major order: pretrained weights, for example.
Initializer values(std::vector<float> row_major);

}  // namespace init
}  // namespace lacuna
