// Graphs as text and as pictures. The output depends on the graph alone, so it can be compared and diffed.
#pragma once

#include <lacuna/graph/graph.h>

#include <string>

namespace lacuna {

/// One line a node: `%name: type = op(%inputs) {attributes}`.
std::string to_text(const Graph& graph);

/// Graphviz's DOT. Colours tell feeds, variables and forward, backward, communication and update nodes apart; edges
/// carry their type, and sparse ones are dashed.
std::string to_dot(const Graph& graph);

}  // namespace lacuna
