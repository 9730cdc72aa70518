// The state of the reverse sweep that builds gradients. autodiff/ runs the sweep, and ops reach it through Backward.
#pragma once

#include <lacuna/graph/graph.h>

#include <vector>

namespace lacuna::detail {

struct Sweep {
  /// For each node: whether its gradient is needed to compute one of the requested gradients.
  std::vector<bool> needed{};
  /// For each node: the terms of its gradient so far.
  std::vector<std::vector<Value>> terms{};

  /// The node that is being differentiated, and the gradient of its output.
  Value output{};
  Dense output_gradient{};
};

}  // namespace lacuna::detail
