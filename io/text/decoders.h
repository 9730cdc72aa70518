// The compressions that their own libraries decode. libarchive does not check gzip's checksum. For all of these it also
// holds text back until a buffer is full, and loses that text if a stream is stopped.
#pragma once

#include <memory>
#include <string_view>

#include "io/text/byte_layer.h"

namespace lacuna::io {

inline bool is_gzip(std::string_view top) { return top.starts_with("\x1f\x8b"); }

/// Each gives the contents of all the members in `input`, as soon as they can be decoded. Only line ends may lie
/// between the members, and only padding after them.
std::unique_ptr<ByteLayer> open_gzip(std::unique_ptr<ByteLayer> input);
std::unique_ptr<ByteLayer> open_bzip2(std::unique_ptr<ByteLayer> input);
std::unique_ptr<ByteLayer> open_xz(std::unique_ptr<ByteLayer> input);
std::unique_ptr<ByteLayer> open_lzma(std::unique_ptr<ByteLayer> input);
std::unique_ptr<ByteLayer> open_zstd(std::unique_ptr<ByteLayer> input);

}  // namespace lacuna::io
