// The plan of a step for one capacity: an order of nodes, memory for each value, and tasks for the scheduler.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "graph/dim_algebra.h"
#include "graph/passes/program.h"

namespace lacuna::detail {

/// The memory of a node comes in three parts: its output's floats, its output's integers, and scratch.
enum Part { FLOATS, INTS, SCRATCH, PART_COUNT };

/// What planning needs to know of one node at the capacity.
struct Demand {
  int64_t output_bytes() const { return bytes[FLOATS] + bytes[INTS]; }

  std::array<int64_t, PART_COUNT> bytes{};
  /// Roughly, the number of elements that the node reads and writes.
  int64_t cost = 0;
  /// The node that owns the output's memory. For a view, the owner is another node.
  NodeId owner = kNoNode;
  /// False for feeds, variables and constants.
  bool runs = false;
  bool is_collective = false;
};

std::vector<Demand> measure(const Program& program, const Bindings& capacity);

/// Orders the nodes that run so that few values are alive at once. The writes to variables are left out.
std::vector<NodeId> order_nodes(const Program& program, const std::vector<Demand>& demands);

struct MemoryPlan {
  int64_t bytes = 0;
  /// For each node, where each of its parts starts.
  std::vector<std::array<int64_t, PART_COUNT>> offsets;
  /// For each node, the nodes that must finish before it starts: its inputs, and the last users of the memory that it
  /// reuses.
  std::vector<std::vector<NodeId>> waits_for;
};

/// A value reuses another's memory only if every user of the old value is an ancestor, through `waits_for`, of the node
/// that makes the new value. The plan therefore holds under any schedule. Without `reuse`, each value has memory of its
/// own.
MemoryPlan plan_memory(const Program& program, const std::vector<Demand>& demands, const std::vector<NodeId>& order,
                       bool reuse);

}  // namespace lacuna::detail
