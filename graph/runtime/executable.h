// A compiled program. It never changes, so any number of threads can run it, each in a Workspace of its own.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/passes/program.h"

namespace lacuna::detail {

struct Executable {
  /// `compiled` is what the passes made of a program on `source`, the user's graph. A serial Executable runs one node
  /// at a time, and gives each value memory of its own.
  Executable(Program compiled, const Graph& source, bool serial);

  /// A variable that the program reads or writes.
  struct VariableUse {
    /// The variable's node in the compiled program.
    NodeId node = kNoNode;
    /// The variable's node in the user's graph. The store knows the variable by this id.
    NodeId stored = kNoNode;
  };

  /// Nodes that have the same subset and the same symbolic shape, so that a step evaluates the shape once for all.
  struct ShapeGroup {
    const Shape* shape = nullptr;
    int32_t subset = 0;
    std::vector<NodeId> members{};
  };

  /// The program as the passes left it. Dumps, pictures and profiles show this one.
  Program shown;
  /// For each node of `program`, the node of `shown` that a profile counts its time for, or kNoNode.
  std::vector<NodeId> shown_nodes;
  /// What runs: `shown`, with one node for each region.
  Program program;
  bool is_serial;
  /// The variables that the program uses, in the order in which they were made.
  std::vector<VariableUse> variables;
  /// For each subset (see `Node::subset`), the node of each feed, by the feed's op.
  std::vector<std::unordered_map<const Op*, NodeId>> feed_nodes;
  std::vector<NodeId> required_feeds;
  std::vector<ShapeGroup> shape_groups;
  /// The symbols that the program's shapes and ops depend on.
  std::vector<std::string> symbols;
};

}  // namespace lacuna::detail
