// Finds regions: sets of nodes that can all run on one tile of examples before any of them runs on the next tile.
#pragma once

#include <optional>

#include "graph/builtin.h"
#include "graph/passes/program.h"

namespace lacuna::detail {

/// The op's TileRule, if the node's values can be cut as the rule says.
std::optional<TileRule> tile_rule_of(const Nodes& nodes, const Node& node);

/// Estimates a value's bytes before the feeds are known. It takes a batch to have 1,024 examples, and every other
/// symbol to be 64. Tiles are sized by this estimate, so their size depends on the graph alone.
double typical_bytes(const Type& type);

/// Sets `Node::region`, and orders the nodes so that those of each region are adjacent. This must be the last pass.
Program find_regions(const Program& program);

}  // namespace lacuna::detail
