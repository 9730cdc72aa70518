// Files to look at: a graph, drawn by Graphviz, and a timeline. Each is replaced whole or not at all.
#pragma once

#include <lacuna/graph/picture/print.h>
#include <lacuna/graph/runtime/profile.h>

#include <string>

namespace lacuna::io {

/// The path ends in .svg, .png or .dot, or in .txt for `to_text`. A drawing whose arrows cross more than 8,000 rows of
/// boxes in all, as those of a few thousand nodes do, is refused.
void save_picture(const Graph& graph, const std::string& path, const PictureOptions& options = {});

/// Chrome's trace format, which Perfetto opens: a process for each rank, and a lane for each thread. For the other
/// ranks' lanes, call `distributed::gather` first.
void save_trace(const Profile& profile, const std::string& path);

}  // namespace lacuna::io
