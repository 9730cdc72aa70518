// A text file, plain or gzip, as blocks of whole rows that can be parsed side by side.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

namespace lacuna::io {

inline constexpr size_t kMostRowBytes = size_t{128} << 20;

struct TextBlock {
  /// Throws "path:line: problem".
  [[noreturn]] void fail(int64_t line, std::string_view problem) const;

  std::string path{};
  std::string text{};
  int64_t first_line = 1;
};

/// Takes a line off the front of `text`, and returns it without its LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

/// Reads once, from start to end, so a pipe will do. A UTF-8 byte-order mark is skipped.
class TextSource {
 public:
  explicit TextSource(const std::string& path, size_t row_bytes = kMostRowBytes);

  /// Some megabytes of whole rows, or all that is left, without moving on. Quotes are respected unless `delimiter` is
  /// 0.
  TextBlock peek(char delimiter);
  /// Moves on by that much of what `peek` gave.
  void skip(size_t bytes);
  /// False at the end of the file. A block costs something for each of the `columns`, so a wide file gets larger ones.
  bool next(char delimiter, TextBlock& block, size_t columns = 1);

 private:
  struct Close {
    void operator()(gzFile_s* file) const;
  };

  bool read_more(size_t bytes);
  /// The length of the whole rows in about the first `bytes` of the buffer.
  size_t whole_rows(size_t bytes, char delimiter);

  std::unique_ptr<gzFile_s, Close> file_;
  size_t row_bytes_;
  /// Its text from `position_` on has not been handed out, and starts on its `first_line`.
  TextBlock buffer_;
  size_t position_ = 0;
};

}  // namespace lacuna::io
