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
  /// The nodes that change variables: their inputs are a variable, its gradient, then its optimizer state. They run
  /// after every other node has succeeded.
  std::vector<NodeId> writes{};
  bool training = false;
};

/// For each node, whether a fetch or a write depends on it.
std::vector<bool> live_nodes(const Program& program);

/// Given the new graph, and an old node whose inputs are already those of the new graph, returns the new node that
/// stands for it. It may add any number of nodes.
using RewriteRule = std::function<NodeId(const Graph& graph, Node node)>;

/// The rule that changes nothing.
inline NodeId keep(const Graph& graph, Node node) { return Access::nodes(graph).append(std::move(node)); }

/// Builds a new program by applying `rule`, in order, to each node that a fetch or a write depends on; then verifies
/// it. A rule that keeps a feed or a variable keeps its op, which is how the runtime knows it.
Program rewrite(const Program& program, std::string_view pass, const RewriteRule& rule);

/// Throws, naming `pass`, unless inputs precede their nodes, each type is what the op infers, the fetches can be
/// fetched, and the writes are all the update nodes, with no readers.
void verify(const Program& program, std::string_view pass);

/// The node whose memory a value is: itself, unless it is a view.
NodeId memory_owner(const Nodes& nodes, NodeId id);

}  // namespace lacuna::detail
