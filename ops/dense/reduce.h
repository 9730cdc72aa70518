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

std::shared_ptr<const Op> sum_op(size_t axis);

/// If the node is a sum, the axes [first, second) that it sums over.
std::optional<std::pair<size_t, size_t>> summed_axes(const Node& node);

}  // namespace lacuna::detail
