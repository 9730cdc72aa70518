// The text inside compressed files and archives.
#pragma once

#include <memory>
#include <string_view>

#include "io/text/byte_layer.h"

namespace lacuna::io {

/// True if a file that starts with these bytes is compressed, or is an archive.
bool is_packed(std::string_view top);

/// Adds a layer for each compression and archive, and returns the last layer, which holds its first line. Plain text is
/// not read past the end of that line.
///
/// Each layer reads its input to the end, so every checksum is checked. Reading throws if the input is damaged, if
/// anything but padding follows a format's end, or if an archive has a second file.
std::unique_ptr<ByteLayer> unpack(std::unique_ptr<ByteLayer> bytes);

}  // namespace lacuna::io
