// Graphs as text and as pictures. Without a profile, the output depends only on the graph, so it can be diffed.
#pragma once

#include <lacuna/graph/graph.h>
#include <lacuna/graph/profile/profile.h>

#include <optional>
#include <string>
#include <vector>

namespace lacuna {

/// Writes one line for each node: `%name: type = op(%inputs) {attributes}`.
std::string to_text(const Graph& graph);

struct PictureOptions {
  /// The NameScopes to draw as one box each. An entry is a name, such as "hidden" or "top/hidden", or a shell pattern,
  /// such as "field_*". An entry that matches no scope is an Error, unless the entry is "*".
  std::vector<std::string> collapse{};
  /// Keeps a large graph readable. Repeated scopes and parallel branches are drawn once, with their count. Arrows from
  /// forward values to the backward pass are left out if there are many. If `collapse` is empty and the picture is
  /// still large, scopes are collapsed until it is small.
  bool abridge = true;
  /// Labels each node with its median time. The graph must be `step.graph()` of a step that the profile recorded.
  std::optional<Profile> profile{};
};

/// Writes the graph in Graphviz's DOT language, with a legend. To get an image, use `io::save_picture`.
std::string to_dot(const Graph& graph, const PictureOptions& options = {});

}  // namespace lacuna
