// Graphs as text and as pictures. Without a profile the output depends on the graph alone, so it can be diffed.
#pragma once

#include <lacuna/graph/graph.h>
#include <lacuna/graph/profile/profile.h>

#include <optional>
#include <string>
#include <vector>

namespace lacuna {

/// One line a node: `%name: type = op(%inputs) {attributes}`.
std::string to_text(const Graph& graph);

struct PictureOptions {
  /// NameScopes to draw as one box each: names such as "hidden" or "top/hidden", or shell patterns such as "field_*".
  /// One that matches no scope, other than "*", is an Error.
  std::vector<std::string> collapse{};
  /// Keeps a large graph readable. Ten or more like branches that run side by side are drawn once, with their number,
  /// and if many arrows bring forward values to the backward pass, those are left out.
  bool abridge = true;
  /// Adds each node's median time. The graph must be `step.graph()` of a step that it recorded.
  std::optional<Profile> profile{};
};

/// Graphviz's DOT, with a legend. `io::save_picture` draws it.
std::string to_dot(const Graph& graph, const PictureOptions& options = {});

}  // namespace lacuna
