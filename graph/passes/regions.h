// Finds regions: sets of nodes that can all run on one tile of examples before any of them runs on the next tile.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "graph/builtin.h"
#include "graph/passes/program.h"

namespace lacuna::detail {

/// The op's TileRule, if the node's values can be cut as the rule says.
std::optional<TileRule> tile_rule_of(const Nodes& nodes, const Node& node);

inline constexpr int64_t kTypicalLength = 64;

/// Estimates a value's bytes before the feeds are known. It takes a batch to have 1,024 examples, and a bag or any
/// other symbolic length to be kTypicalLength. Tiles are sized by this estimate, and so by the graph alone.
double typical_bytes(const Type& type);
/// One example's part of that estimate.
double example_bytes(const Type& type);

/// The feeds whose offsets say where a program's ragged axes can be cut.
class RaggedAxes {
 public:
  explicit RaggedAxes(const Program& program);
  /// Nothing if the value's first axis is not ragged, and kNoNode if the program does not read that axis's bags.
  std::optional<NodeId> bags_of(const Node& value, int32_t subset) const;

 private:
  std::map<std::pair<int32_t, std::string>, NodeId> bags_;
};

/// Sets `Node::region`, and orders the nodes so that those of each region are adjacent. This must be the last pass.
Program find_regions(const Program& program);

}  // namespace lacuna::detail
