// Activations, for an op that applies one as part of its own kernel.
#pragma once

#include <lacuna/ops/layers.h>

#include <cstdint>
#include <string_view>

#include "graph/node.h"

namespace lacuna::detail {

/// One function of one float.
struct UnaryFunction {
  /// Applies the function to `count` elements. `y` may be the same array as `x`.
  using Map = void (*)(const float* x, int64_t count, float* y);

  std::string_view name;
  /// Returns the kernel for the chosen SIMD target.
  Map (*kernel)();
  /// Builds the gradient of the input x from the gradient of the output y. For an activation, it must not use x, which
  /// a dense layer does not keep.
  Dense (*gradient)(Dense y_gradient, Dense x, Dense y);
  /// Advice for when the function gives NaN or infinity. See `Builtin::remedy`.
  std::string_view remedy{};
};

bool is_square(const Node& node);

/// Null for Activation::NONE.
const UnaryFunction* activation_function(Activation activation);

}  // namespace lacuna::detail
