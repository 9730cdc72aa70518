// The bytes of a file or a pipe, decompressed if they are gzip.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/file.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's name

namespace lacuna::io {

/// The bytes [begin, end) of a file.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

/// zlib's own gzread is not used, because it waits until its buffer is full.
class ByteSource {
 public:
  /// Only a regular file that is not compressed can be read in ranges.
  explicit ByteSource(std::string path, ByteRange range = {});

  /// Reads into `out` and returns the number of bytes, which may be zero. It waits only if no input has arrived.
  size_t read_some(std::span<char> out);
  bool is_at_end() const { return is_at_end_; }
  /// Whether `read_some` would return without waiting.
  bool is_ready() const;

 private:
  struct EndInflating {
    void operator()(z_stream_s* stream) const;
  };

  size_t read_file(std::span<char> out);
  /// Whether the input goes on with a gzip member. It waits for as many bytes as it takes to tell.
  bool starts_member();
  size_t inflate_some(std::span<char> out);

  std::string path_;
  Descriptor file_;
  int64_t bytes_left_;
  std::vector<char> buffer_;
  /// The part of the buffer that has not been used.
  std::span<char> input_;
  /// Null for plain text.
  std::unique_ptr<z_stream_s, EndInflating> stream_;
  bool is_between_members_ = false;
  /// The last call filled its output, so zlib may hold more.
  bool may_have_output_ = false;
  bool is_at_end_ = false;
};

}  // namespace lacuna::io
