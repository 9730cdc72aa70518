// Lookups whose rows go straight into the sum or the concatenation that reads them.
#pragma once

#include <optional>

#include "graph/builtin.h"

namespace lacuna::detail {

/// For a sum over the axes [begin, end).
std::optional<Node> fuse_sum(Fusion& fusion, const Node& sum, size_t begin, size_t end);
std::optional<Node> fuse_concat(Fusion& fusion, const Node& concat, size_t axis);

}  // namespace lacuna::detail
