// A text file, plain or compressed, as blocks of whole rows that can be parsed side by side.
#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/text/byte_source.h"
#include "io/text/lines.h"

namespace lacuna::io {

inline constexpr size_t kMostRowBytes = size_t{128} << 20;

struct BadRow {
  int64_t line = 0;
  /// It starts with the row's place.
  std::string message{};
};

struct TextBlock {
  /// "path:3", or in a table "path, row 3".
  std::string place(int64_t line) const;
  /// Throws "place: problem".
  [[noreturn]] void fail(int64_t line, std::string_view problem) const;

  std::string path{};
  std::string text{};
  int64_t first_line = 1;
  /// True if the path is that of a table, whose rows count as its lines.
  bool is_table = false;
  /// True if a bad row in the text is to be skipped, and not refused.
  bool skips_bad_rows = false;
  /// The rows that have been taken out, in order. Blank lines are in their place.
  std::vector<BadRow> bad_rows{};
};

/// What a source does when its pipe has whole rows, but not yet a block of them.
enum class Pace { WAIT_FOR_BLOCKS, AS_ROWS_ARRIVE };

/// Removes a UTF-8 byte-order mark from the front.
std::string_view without_byte_order_mark(std::string_view text);

/// Reads a file once, from start to end, so the file may be a pipe. A UTF-8 byte-order mark is skipped. If only a range
/// is read, its lines are counted from its start. ByteSource says what `stop` does.
///
/// A source with a `stop` flag is a stream's, and loses no good row. It takes out a line that is too long or has a
/// stray quote, and lists it in the block's `bad_rows`. It leaves a zero byte for the caller to find, except in the
/// first line. If reading fails or is stopped, it hands out every whole line before it throws.
class TextSource {
 public:
  explicit TextSource(const std::string& path, size_t row_bytes = kMostRowBytes, Pace pace = Pace::WAIT_FOR_BLOCKS,
                      ByteRange range = {}, const std::atomic<bool>* stop = nullptr);

  /// How many line ends have been handed out or skipped.
  int64_t lines_read() const { return buffer_.first_line - 1; }

  /// Returns the next few megabytes of whole rows, without moving on. A line end inside quotes does not end a row,
  /// unless `delimiter` is 0. At AS_ROWS_ARRIVE, it waits only until it has more than `seen` bytes of whole rows.
  TextBlock peek(char delimiter, size_t seen = 0);
  /// From now on, `peek` waits for this many lines and returns no more, however a pipe delivers them.
  void peek_at_lines(int64_t lines) { peeked_lines_ = lines; }
  /// Moves past the first `bytes` bytes of the text that `peek` returned.
  void skip(size_t bytes);
  /// Moves past the lines that hold only spaces and `marks`, however many there are. Returns how many had a mark.
  int64_t skip_empty_lines(std::string_view marks);
  /// Says how many cells a row has. A stray quote is then known sooner, by the rows that follow it.
  void expect_cells(size_t cells) { cells_ = cells; }
  /// Reads the next block, or returns false at the end of the file. A block has a fixed cost for each of the `columns`,
  /// so a wide file gets larger blocks.
  bool next(char delimiter, TextBlock& block, size_t columns = 1);
  /// True if the pace is AS_ROWS_ARRIVE, and `next` would have to wait for the pipe's writer.
  bool would_wait(char delimiter);

 private:
  std::string_view unread() const { return std::string_view(buffer_.text).substr(position_); }
  bool is_at_end() const { return failure_ || bytes_.is_at_end(); }
  bool is_ready() const { return failure_ || bytes_.is_ready(); }
  /// Reads `bytes` more bytes at WAIT_FOR_BLOCKS, and otherwise as many of them as have arrived. Returns false at the
  /// end of the file.
  bool read_more(size_t bytes);
  /// The length of the whole rows in about the first `bytes` of the buffer.
  size_t whole_rows(size_t bytes, char delimiter, size_t seen = 0);
  /// The length of the whole rows in the first `bytes` of the buffer. A stream's stray quotes are taken out here.
  size_t end_of_rows(size_t bytes, char delimiter);
  /// Leaves a blank line in place of the buffer's first line, whose end may be yet to come.
  void drop_first_line();

  ByteSource bytes_;
  size_t row_bytes_;
  Pace pace_;
  int64_t peeked_lines_ = 0;
  size_t cells_ = 0;
  /// The buffer's text from `position_` on has not been handed out. That text starts on line `buffer_.first_line`.
  TextBlock buffer_;
  size_t position_ = 0;
  /// True if all the text that had arrived was handed out and ended in a CR. The LF of a CRLF may still be to come.
  bool awaits_line_feed_ = false;
  /// For a stream: the buffer's lines that have been taken out, and the error that ended the reading.
  std::deque<BadRow> bad_rows_;
  std::exception_ptr failure_;
};

/// Calls `use` with each line of a file, and its number from 1.
void for_each_line(const std::string& path, const std::function<void(std::string_view text, int64_t line)>& use);

}  // namespace lacuna::io
