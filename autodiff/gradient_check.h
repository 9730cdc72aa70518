// Checks gradient rules against finite differences.
#pragma once

#include <lacuna/graph/graph.h>
#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <string>
#include <vector>

namespace lacuna {

struct GradientCheckOptions {
  /// How far an element is moved. It is large because values are float32: keep inputs twice as far from any kink.
  double step = 1e-2;
  /// The error allowed, as a fraction of the largest element of that variable's gradient, beyond float32's rounding.
  double tolerance = 1e-2;
  /// Elements tried in each variable. Those with a gradient get up to half; the rest are spread evenly.
  int64_t max_elements = 256;
  /// Seeds the variables' initial values, dropout, and the weighting of the output's elements.
  uint64_t seed = 0;
};

struct GradientCheck {
  explicit operator bool() const { return passed; }

  bool passed = false;
  /// Names the worst element, with both of its values.
  std::string message{};
};

/// Compares the gradient of `output`, of any shape, with respect to each parameter and table in `wrt` with central
/// differences, at their initial values and in training mode. It adds nodes to the graph and runs a Runtime of its own.
[[nodiscard]] GradientCheck check_gradients(Dense output, const std::vector<Value>& wrt,
                                            const std::vector<Feed>& feeds = {},
                                            const GradientCheckOptions& options = {}, SourceLocation where = {});

}  // namespace lacuna
