// A graph as a picture, drawn by Graphviz's library.
#pragma once

#include <lacuna/graph/graph.h>

#include <optional>
#include <string>

namespace lacuna::cli {

/// "svg", "png" or "dot" from the path's ending; nothing for any other.
std::optional<std::string> picture_format(const std::string& path);

/// The path has a `picture_format`.
void write_picture(const std::string& path, const Graph& graph);

}  // namespace lacuna::cli
