// Saves a picture of a graph. The file is replaced whole or not at all.
#pragma once

#include <lacuna/graph/picture/picture.h>

#include <string>

namespace lacuna::io {

/// The path's ending picks the format: .svg, .png, .dot, or .txt for `to_text`. A drawing is refused if its arrows
/// cross more than 8,000 rows of boxes in all. A graph of a few thousand nodes reaches that limit.
void save_picture(const Graph& graph, const std::string& path, const PictureOptions& options = {});

}  // namespace lacuna::io
