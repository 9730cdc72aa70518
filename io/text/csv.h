// Delimited text. Cells are bytes, trimmed of spaces, and errors start with "path:line:".
#pragma once

#include <cstdint>
#include <forward_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/text/csv_head.h"

struct csv_parser;

namespace lacuna::io {

inline constexpr size_t kMostColumns = 65'536;

/// Parses the rows of one block. Rows with no text are skipped.
class CsvRows {
 public:
  /// If `head` is given, each row must have as many cells as the head has columns. A space as the delimiter stands for
  /// any run of spaces. With a delimiter of several bytes, quotes are plain text.
  CsvRows(const TextBlock& block, std::string delimiter, const CsvHead* head = nullptr);

  bool next();
  /// Like `next`, but passes over the first line of a malformed row in place of throwing.
  bool next_well_formed();
  /// The current row's cells. The views are valid as long as this CsvRows and the block exist.
  const std::vector<std::string_view>& cells() const { return cells_; }
  /// The line on which the current row starts, counted from 1.
  int64_t line() const { return row_line_; }
  size_t bytes_read() const { return block_.text.size() - rest_.size(); }

  /// How many skipped rows had delimiters or quotes, and so may have been meant as rows.
  int64_t empty_rows = 0;
  /// How many skipped rows repeated the header, as when files are joined.
  int64_t repeated_headers = 0;
  /// A gap is a skipped row that could be a row of missing values. In a file with one column, a blank line is a gap
  /// too. `first_gap` is the line of the first gap that has a row after it in this block. `last_gap` is the line of the
  /// first gap that has no row after it. Each is 0 if there is no such gap.
  int64_t first_gap = 0;
  int64_t last_gap = 0;
  /// The line of the first row with a quoted cell that seems to hold whole rows, or 0. Two stray quotes make such a
  /// cell.
  int64_t first_suspect_quote = 0;
  /// The text of each such row.
  std::vector<std::string_view> suspect_rows;

 private:
  struct FreeParser {
    void operator()(csv_parser* parser) const;
  };

  void check_width() const;
  void add_cell(std::string_view text);
  void split_plain(std::string_view line);
  void split_by_text(std::string_view line);
  void parse_quoted();
  /// Looks for rows that two stray quotes have swallowed. `cells` is the text of the row's cells.
  void check_quoted_lines(std::string_view row, std::string_view cells);
  void skip_empty_lines();
  void feed_line(std::string_view line);
  /// Returns false for a row that repeats the header.
  bool check_row();
  [[noreturn]] void fail_in_cell(int64_t line, std::string_view problem) const;

  static void end_cell(void* text, size_t size, void* rows) noexcept;
  static void end_row(int terminator, void* rows) noexcept;

  const TextBlock& block_;
  std::string delimiter_;
  const CsvHead* head_;
  size_t header_bytes_ = 0;
  std::string_view rest_;
  /// The text from the start of the current row on.
  std::string_view from_row_;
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
