// Delimited text. Cells are bytes, trimmed of spaces, and errors start with "path:line:".
#pragma once

#include <cstdint>
#include <forward_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/text/text_source.h"

struct csv_parser;

namespace lacuna::io {

inline constexpr size_t kMostColumns = 65'536;

/// What the top of a file says of its rows.
struct CsvHead {
  /// Finds the header in the first lines of a file. The header is the first line with a column named `anchor` or, if no
  /// line has one, the first line with text. Without an `anchor` there is no header, and columns are named 1, 2, 3...
  CsvHead(const TextBlock& top, const std::optional<std::string>& anchor);
  /// Finds the header in the same way, and moves `source` past any title and the header. In a pipe, this waits for as
  /// many lines as it takes to tell a title from the first row, unless `may_have_title` is false.
  CsvHead(TextSource& source, const std::optional<std::string>& anchor, bool may_have_title = true);

  /// The position of the column with this name. Failing that, the position of the only column whose name differs just
  /// in letter case. If there is no such column, throws an error that lists the names. If
  /// `has_options`, the error also names the option for a file without a header.
  size_t column(const std::string& name, bool has_options = true) const;
  [[noreturn]] void fail(std::string_view problem) const;

  std::string path;
  char delimiter = ',';
  bool has_header = false;
  /// The columns' names. Any name may be empty, and the names that are not empty are distinct.
  std::vector<std::string> names;
  std::map<std::string, size_t> positions;
  std::multimap<std::string, size_t> folded_positions;
  /// The line number of the header or, without a header, of the first row.
  int64_t line = 0;
  int64_t title_lines = 0;
  /// The byte offset in the file's first lines at which the rows start.
  size_t rows_begin = 0;
};

/// Parses the rows of one block. Rows with no text are skipped.
class CsvRows {
 public:
  /// If `head` is given, each row must have as many cells as the head has columns.
  CsvRows(const TextBlock& block, char delimiter, const CsvHead* head = nullptr);

  bool next();
  /// The current row's cells. The views are valid as long as this CsvRows and the block exist.
  const std::vector<std::string_view>& cells() const { return cells_; }
  /// The line on which the current row starts, counted from 1.
  int64_t line() const { return row_line_; }
  size_t bytes_read() const { return block_.text.size() - rest_.size(); }

  /// How many skipped rows had delimiters or quotes, and so may have been meant as rows.
  int64_t empty_rows = 0;
  /// A gap is a skipped row that could be a row of missing values. In a file with one column, a blank line is a gap
  /// too. `first_gap` is the line of the first gap that has a row after it in this block. `last_gap` is the line of the
  /// first gap that has no row after it. Each is 0 if there is no such gap.
  int64_t first_gap = 0;
  int64_t last_gap = 0;
  /// The line of the first row with a quoted cell that seems to hold whole rows, or 0. Two stray quotes make such a
  /// cell.
  int64_t first_suspect_quote = 0;

 private:
  struct FreeParser {
    void operator()(csv_parser* parser) const;
  };

  void add_cell(std::string_view text);
  void split_plain(std::string_view line);
  void parse_quoted();
  void feed_line(std::string_view line);
  void check_row() const;
  [[noreturn]] void fail_in_cell(int64_t line, std::string_view problem) const;

  static void end_cell(void* text, size_t size, void* rows) noexcept;
  static void end_row(int terminator, void* rows) noexcept;

  const TextBlock& block_;
  char delimiter_;
  const CsvHead* head_;
  std::string_view rest_;
  int64_t next_line_;
  int64_t row_line_ = 0;
  std::vector<std::string_view> cells_;

  std::unique_ptr<csv_parser, FreeParser> parser_;
  /// One string for each row with quotes, latest row first. The string holds the row's cells, end to end.
  std::forward_list<std::string> unquoted_;
  std::vector<size_t> cell_ends_;
  bool row_ended_ = false;
};

}  // namespace lacuna::io
