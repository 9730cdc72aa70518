// The first values of parameters and tables.
#pragma once

#include <memory>
#include <vector>

namespace lacuna {

namespace detail {
struct InitialValues;
}

/// Made by the functions in `init`. A random value depends only on the runtime's seed, the variable's name and its
/// position, so adding or reordering variables leaves the others as they were.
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
/// Mean zero.
Initializer normal(double standard_deviation);
Initializer uniform(double low, double high);
/// Uniform within +-sqrt(6 / (inputs + outputs)), which are the lengths of the last two axes.
Initializer glorot_uniform();
/// Exactly these values, in row-major order: pretrained weights, for example.
Initializer values(std::vector<float> row_major);

}  // namespace init
}  // namespace lacuna
