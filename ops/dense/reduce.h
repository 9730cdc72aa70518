// Reductions as other ops use them.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstddef>
#include <cstdint>

#include <optional>
#include <utility>

#include "graph/node.h"

namespace lacuna::detail {

/// Sums over the axes [begin, end), and removes those axes.
Dense sum_axes(Dense x, size_t begin, size_t end);

/// If the node is a sum, the axes [first, second) that it sums over.
std::optional<std::pair<size_t, size_t>> summed_axes(const Node& node);

/// A tensor's shape, collapsed to [outer, length, inner]. `length` covers the axes that an op works along, `outer` the
/// axes before them, and `inner` the axes after them. For axis 1 of [2, 3, 4, 5], that is [2, 3, 20].
struct Folded {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

template <class Lengths>
Folded fold(const Lengths& shape, size_t begin, size_t end) {
  Folded folded;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (axis < begin ? folded.outer : axis < end ? folded.length : folded.inner) *= shape[axis];
  }
  return folded;
}

}  // namespace lacuna::detail
