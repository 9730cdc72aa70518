// Finds regions: sets of nodes that can all run on one tile of examples before any of them runs on the next tile.
//
// A node that could be in several regions goes to that of its first reader. But if its value is no larger than its
// inputs, it goes to the region of those inputs.
//
// A sum over examples stays outside a region if its term is larger than the tile's inputs, as the gradient of a wide
// layer's weights is. A sum over a [batch, batch] value always stays inside.
//
// A tile has at most 128 examples, whose values fit in about 512 KiB. It is made larger if reading the weights, or
// calling the kernels, would cost more than the cache saves. A batch that would have fewer than 32 tiles gets smaller
// ones, as far as those costs allow. The size depends on the graph and the batch size alone.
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
