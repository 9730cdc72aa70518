// Where lines and rows end. A line ends in LF, CRLF or CR. A row is one line, unless a quoted cell holds a line end.
#pragma once

#include <cstdint>
#include <string_view>

namespace lacuna::io {

/// Takes a line off the front of `text`, and returns it without its line end.
std::string_view take_line(std::string_view& text);
int64_t line_ends_in(std::string_view text);
/// The offset just past the last line end, or 0.
size_t end_of_last_line(std::string_view text);

/// A run of lines that hold no text.
struct EmptyLines {
  /// Finds the whole lines at the front of `text` that hold only spaces and `marks`, such as delimiters.
  EmptyLines(std::string_view text, std::string_view marks);

  size_t bytes = 0;
  int64_t count = 0;
  /// How many of the lines have a mark, and how many lines come before the first of those.
  int64_t marked = 0;
  int64_t before_mark = 0;
  /// True if there is text after the lines.
  bool has_text_after = false;
};

/// The offset just past the last line end that is not inside quotes, or 0. If `delimiter` is 0, quotes are plain text.
size_t end_of_last_row(std::string_view text, char delimiter);

/// Tells whether the lines inside a pair of quotes are really rows, which a stray quote has swallowed.
class QuotedLines {
 public:
  /// `cells` is the number of cells in a row, or 0 if that is not known.
  QuotedLines(char delimiter, size_t cells) : delimiter_(delimiter), cells_(static_cast<int64_t>(cells)) {}

  /// A blank line is not counted.
  void add(std::string_view line);
  int64_t count() const { return count_; }
  /// How many of the lines have as many cells as a row.
  int64_t like_rows() const { return like_rows_; }
  /// True if too many lines are like rows for that to be chance.
  bool are_rows() const;

 private:
  char delimiter_;
  int64_t cells_;
  int64_t count_ = 0;
  int64_t like_rows_ = 0;
};

/// In a stream, a row may have this many lines.
inline constexpr int64_t kMostLinesInRow = 10'000;

/// The row at the front of a text, in which a quote may be a stray one.
struct FirstRow {
  /// `is_all` says that no more text will follow. QuotedLines explains `cells`.
  FirstRow(std::string_view text, char delimiter, size_t cells, bool is_all);

  /// The row's length with its line end, or 0 if that depends on the text to come.
  size_t bytes = 0;
  /// If this is not empty, it says why a quote in the first line must be a stray one. The row is then that line alone.
  std::string_view stray_quote{};
};

}  // namespace lacuna::io
