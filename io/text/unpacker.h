// The one file inside a zip or tar archive, or the text inside a compressor's stream.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct archive;  // NOLINT(readability-identifier-naming): libarchive's name

namespace lacuna::io {

/// True if a file that starts with these bytes needs an Unpacker. Lacuna reads gzip itself, so gzip does not count.
/// libarchive could tell too, but it would first wait for more of a pipe than a single row.
bool is_packed(std::string_view top);

class Unpacker {
 public:
  /// Fills part of the span, and returns that part's length. Zero means the end of the input.
  using Read = std::function<size_t(std::span<char>)>;

  Unpacker(std::string path, Read read_packed);

  /// Returns zero at the end. Throws if the input is damaged, or has a second file.
  size_t read(std::span<char> out);

 private:
  struct Free {
    void operator()(archive* reader) const;
  };

  /// Moves to the next file that is not hidden. Returns false if there is none.
  bool next_member();
  [[noreturn]] void fail() const;

  std::string path_;
  Read read_packed_;
  std::vector<char> buffer_;
  /// What `read_packed_` threw. An exception must not pass through libarchive.
  std::exception_ptr failure_;
  std::unique_ptr<archive, Free> reader_;
  std::string member_;
  bool has_member_ = false;
};

}  // namespace lacuna::io
