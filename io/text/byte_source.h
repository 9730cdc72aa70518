// The bytes of a file or a pipe, unpacked if they are compressed or archived.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>

#include "io/text/unpacker.h"

namespace lacuna::io {

/// The bytes [begin, end) of a file.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

/// True for a regular file that starts as Parquet does.
bool is_parquet_file(const std::string& path);

class ByteSource {
 public:
  /// Only a regular file that is not compressed can be read in ranges. Once another thread has set `stop`, nothing more
  /// is taken from the file. Reading hands out what it can decode of the bytes already taken, and then throws, even if
  /// it is waiting for a pipe.
  explicit ByteSource(std::string path, ByteRange range = {}, const std::atomic<bool>* stop = nullptr);

  /// Reads into `out` and returns the number of bytes, which may be zero. It waits only if no input has arrived.
  size_t read_some(std::span<char> out) { return bytes_->read_some(out); }
  bool is_at_end() const { return bytes_->is_at_end(); }
  /// Whether `read_some` would return without waiting. Archives, lz4 and `compress` cannot tell, and are taken to be
  /// ready.
  bool is_ready() const { return bytes_->is_ready(); }

 private:
  std::unique_ptr<ByteLayer> bytes_;
};

}  // namespace lacuna::io
