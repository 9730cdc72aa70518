// The state of a reverse sweep, which autodiff/ drives and ops reach through Backward.
#pragma once

#include <lacuna/graph/graph.h>

#include <vector>

namespace lacuna::detail {

struct Sweep {
  /// For each node: whether a gradient that was asked for depends on this node's.
  std::vector<bool> needed{};
  /// For each node: the terms of its gradient so far.
  std::vector<std::vector<Value>> terms{};

  /// The node whose turn it is, and its gradient.
  Value output{};
  Dense output_gradient{};
};

}  // namespace lacuna::detail
