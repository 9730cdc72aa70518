// What is being compiled, and how a pass turns one program into the next.
#pragma once

#include <lacuna/graph/graph.h>

#include <functional>
#include <vector>

#include "graph/node.h"

namespace lacuna::detail {

struct Program {
  const Nodes& nodes() const { return Access::nodes(graph); }

  Graph graph{};
  std::vector<NodeId> fetches{};
  /// The update nodes. The inputs of each are a variable, its gradient or next value, and then its optimizer state.
  /// Updates run only after every other node has succeeded.
  std::vector<NodeId> writes{};
  bool training = false;
};

/// For each node, whether a fetch or a write depends on it.
std::vector<bool> live_nodes(const Program& program);

/// A rule is called with the new graph and a copy of one old node, whose inputs already refer to the new graph. The
/// rule may add any number of nodes. It returns the new node that replaces the old one.
using RewriteRule = std::function<NodeId(const Graph& graph, Node node)>;

/// The rule that changes nothing.
inline NodeId keep(const Graph& graph, Node node) { return Access::nodes(graph).append(std::move(node)); }

/// Builds a new program by applying `rule`, in order, to each node that a fetch or a write depends on. Then verifies
/// the new program.
/// The runtime recognises feeds and variables by their op objects, so a rule that keeps one must keep its op.
Program rewrite(const Program& program, std::string_view pass, const RewriteRule& rule);

/// Throws an Error that names `pass`, unless all of these hold:
/// - Each node comes after its inputs, and has the type that its op infers.
/// - Each fetch is a node that has a value.
/// - The writes are exactly the update nodes, and no node reads an update.
void verify(const Program& program, std::string_view pass);

/// The node that owns a value's memory. For a view, such as a reshape, that is the owner of the view's input 0. For any
/// other value it is the value's own node.
NodeId memory_owner(const Nodes& nodes, NodeId id);

}  // namespace lacuna::detail
