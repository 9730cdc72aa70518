// gzip, through zlib's `inflate`. libarchive does not check gzip's checksum, and both it and `gzread` wait until a
// buffer is full.
#pragma once

#include <memory>
#include <string_view>

#include "io/text/byte_layer.h"

namespace lacuna::io {

inline bool is_gzip(std::string_view top) { return top.starts_with("\x1f\x8b"); }

/// The contents of all the members in `input`. Only padding may lie between the members, or after them.
std::unique_ptr<ByteLayer> open_gzip(std::unique_ptr<ByteLayer> input);

}  // namespace lacuna::io
