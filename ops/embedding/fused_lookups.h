// Lookups whose rows go straight into the sum that reads them.
#pragma once

#include <optional>

#include "graph/builtin.h"

namespace lacuna::detail {

/// Fuses a sum over the axes [begin, end) with the lookup that it reads. Returns nothing if the pattern does not match.
std::optional<Node> fuse_sum(Fusion& fusion, const Node& sum, size_t begin, size_t end);

}  // namespace lacuna::detail
