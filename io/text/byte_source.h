// The bytes of a file or a pipe, unpacked if they are compressed or archived.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/file.h"
#include "io/text/unpacker.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's name

namespace lacuna::io {

/// The bytes [begin, end) of a file.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

/// True for a regular file that starts as Parquet does.
bool is_parquet_file(const std::string& path);

/// gzip goes through zlib's `inflate`, because `gzread` and libarchive both wait until a buffer is full.
class ByteSource {
 public:
  /// Only a regular file that is not compressed can be read in ranges. Once another thread has set `stop`, reading
  /// throws, even if it is waiting for a pipe.
  explicit ByteSource(std::string path, ByteRange range = {}, const std::atomic<bool>* stop = nullptr);

  /// Reads into `out` and returns the number of bytes, which may be zero. It waits only if no input has arrived.
  size_t read_some(std::span<char> out);
  bool is_at_end() const { return unpacker_ ? is_unpacked_ : is_at_end_ && top_.empty(); }
  /// Whether `read_some` would return without waiting. An Unpacker cannot tell, and is taken to be ready.
  bool is_ready() const;

 private:
  struct EndInflating {
    void operator()(z_stream_s* stream) const;
  };

  /// Like `read_some`, for the bytes that an Unpacker would be given.
  size_t read_outer(std::span<char> out);
  size_t read_file(std::span<char> out);
  void wait_for_input() const;
  /// Reads the first bytes, and starts an Unpacker if they call for one.
  void look_at_top();
  /// Whether the input goes on with a gzip member. It waits for as many bytes as it takes to tell.
  bool starts_member();
  size_t inflate_some(std::span<char> out);

  std::string path_;
  const std::atomic<bool>* stop_;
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
  /// The bytes that `look_at_top` has read, and that have not been handed out.
  std::string top_;
  std::unique_ptr<Unpacker> unpacker_;
  bool is_unpacked_ = false;
};

}  // namespace lacuna::io
