// Lookups whose rows go straight into the sum or the concatenation that reads them.
#pragma once

#include <optional>

#include "graph/builtin.h"

namespace lacuna::detail {

/// Fuses a sum over the axes [begin, end) with the lookup that it reads. Returns nothing if the pattern does not match.
std::optional<Node> fuse_sum(Fusion& fusion, const Node& sum, size_t begin, size_t end);
/// Fuses a concatenation with the lookups among its inputs. Returns nothing if the pattern does not match.
std::optional<Node> fuse_concat(Fusion& fusion, const Node& concat, size_t axis);

}  // namespace lacuna::detail
