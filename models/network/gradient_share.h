#pragma once

#include <lacuna/ops/math.h>

namespace lacuna::models {

/// The value of `x`, whose gradient is multiplied by `share`.
inline Dense with_gradient_share(const Dense& x, const Operand& share) {
  return stop_gradient(x) + share * (x - stop_gradient(x));
}

}  // namespace lacuna::models
