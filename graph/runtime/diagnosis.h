// Finding the op at which a gradient stopped being finite. A step that succeeds pays nothing for this.
#pragma once

#include <lacuna/graph/error.h>

#include <span>
#include <string>

#include "graph/passes/program.h"
#include "graph/runtime/frame.h"

namespace lacuna::detail {

/// What the check of a gradient throws for NaN or infinity. The step adds where that came from.
class NonFiniteGradient : public NonFiniteError {
 public:
  NonFiniteGradient(const std::string& message, const Op* of_variable)
      : NonFiniteError(message), variable(of_variable) {}

  const Op* variable;
};

/// The part of a training program that computes one variable's gradient, as its only fetch, with every op by itself.
Program gradient_program(const Program& written, const Op* variable);

/// Follows the fetch of that program back through the `slots` of a run of it. Returns the op, the user's line and a
/// remedy, or "" if the gradient was finite in this run.
std::string explain_non_finite(const Program& written, const Program& gradient, std::span<const Slot> slots);

}  // namespace lacuna::detail
