// Activations, for an op that applies one as part of its own kernel.
#pragma once

#include <lacuna/ops/layers.h>

#include <cstdint>
#include <string_view>

namespace lacuna::detail {

/// One function of one float.
struct UnaryFunction {
  /// `y` may be `x`.
  using Map = void (*)(const float* x, int64_t count, float* y);

  std::string_view name;
  /// The kernel for this machine's SIMD target.
  Map (*kernel)();
  /// The gradient of x from that of y. An activation's uses y and not x.
  Dense (*gradient)(Dense y_gradient, Dense x, Dense y);
  /// As `Builtin::remedy`.
  std::string_view remedy{};
};

/// Null for Activation::NONE.
const UnaryFunction* activation_function(Activation activation);

}  // namespace lacuna::detail
