// A graph as a file, which is replaced whole or not at all.
#pragma once

#include <lacuna/graph/picture/picture.h>

#include <string>

namespace lacuna::io {

/// The path ends in .svg, .png or .dot, or in .txt for `to_text`. A drawing whose arrows cross more than 8,000 rows of
/// boxes in all, as those of a few thousand nodes do, is refused.
void save_picture(const Graph& graph, const std::string& path, const PictureOptions& options = {});

}  // namespace lacuna::io
