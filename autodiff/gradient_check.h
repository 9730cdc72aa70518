// Checks gradient rules against finite differences.
#pragma once

#include <lacuna/graph/graph.h>
#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <string>
#include <vector>

namespace lacuna {

struct GradientCheckOptions {
  /// How far each element is moved for the finite difference. The step is large because values are float32. Keep inputs
  /// at least two steps away from any kink, such as relu's at zero.
  double step = 1e-2;
  /// The error allowed on top of float32's rounding, as a fraction of the largest element of the variable's gradient.
  double tolerance = 1e-2;
  /// The most elements to check in each variable. Up to half are chosen among the elements that have a gradient. The
  /// rest are spread evenly over the variable.
  int64_t max_elements = 256;
  /// Seeds the variables' initial values, dropout, and the weighting of the output's elements.
  uint64_t seed = 0;
};

struct GradientCheck {
  explicit operator bool() const { return passed; }

  bool passed = false;
  /// Names the element with the worst error, and gives both its gradient and its finite difference.
  std::string message{};
};

/// Checks the gradient of `output` with respect to each parameter and table in `wrt` against central differences.
/// `output` may have any shape. The check runs in training mode, at the variables' initial values. It adds nodes to the
/// graph and uses a Runtime of its own.
[[nodiscard]] GradientCheck check_gradients(Dense output, const std::vector<Value>& wrt,
                                            const std::vector<Feed>& feeds = {},
                                            const GradientCheckOptions& options = {}, SourceLocation where = {});

}  // namespace lacuna
