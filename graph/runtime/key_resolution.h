// The pass that lets the ordinary kernels read a keyed table.
#pragma once

#include <memory>
#include <optional>

#include "graph/passes/program.h"

namespace lacuna::detail {

/// Gives each op that reads a keyed table the slots of its keys, in place of the keys. An op that makes IndexedSlices
/// also gets the keys, as a last input, because a gradient always names its rows by key.
Program resolve_keys(const Program& program);
/// The op that the pass adds. Its inputs are a keyed table, and Ids or Bags.
std::shared_ptr<const Op> slots_of_keys(std::optional<int64_t> padding);
/// Whether the node's op came from `slots_of_keys`.
bool resolves_keys(const Node& node);

}  // namespace lacuna::detail
