// Finding the op at which a gradient stopped being finite. A step that succeeds pays nothing for this.
#pragma once

#include <lacuna/graph/error.h>

#include <span>
#include <string>

#include "graph/passes/program.h"
#include "graph/runtime/frame.h"

namespace lacuna::detail {

/// Thrown by the check of a gradient that holds NaN or infinity. The step catches it, and adds where the bad value came
/// from.
class NonFiniteGradient : public NonFiniteError {
 public:
  NonFiniteGradient(const std::string& message, const Op* of_variable)
      : NonFiniteError(message), variable(of_variable) {}

  const Op* variable;
};

/// Returns the part of a training program that computes one variable's gradient. The gradient is the only fetch, and no
/// ops are fused.
Program gradient_program(const Program& written, const Op* variable);

/// Traces a NaN or an infinity back to its source. `gradient` comes from `gradient_program`, and `slots` holds the
/// values of one run of it. Returns a text with the op, the user's line and a remedy, or "" if the gradient was finite
/// in this run.
std::string explain_non_finite(const Program& written, const Program& gradient, std::span<const Slot> slots);

}  // namespace lacuna::detail
