// Delimited text with a header, one row at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"

struct csv_parser;

namespace lacuna::io {

struct CsvLimits {
  size_t row_bytes = size_t{128} << 20;
  size_t columns = 65'536;
};

/// Reads its file once, from start to end, so a pipe will do. The delimiter is whichever of tab, semicolon and comma
/// the header uses most. Cells are bytes, trimmed of spaces. Rows with no text are skipped, and every other row must be
/// as wide as the header. Errors start with "path:line:".
class CsvReader {
 public:
  /// Reads the header. Names may be empty; the others are distinct.
  explicit CsvReader(const std::string& path, CsvLimits limits = {});

  const std::string& path() const { return file_.path(); }
  char delimiter() const { return delimiter_; }
  const std::vector<std::string>& header() const { return header_; }
  /// The position of the column with this name or, failing that, of the only one with it in another letter case.
  /// Throws, listing the header, if there is none.
  size_t column(const std::string& name) const;

  /// Moves to the next row; false at the end of the file.
  bool next();
  /// Valid until `next`.
  std::string_view cell(size_t column) const;
  /// Where the row starts, counted from 1.
  int64_t line() const { return row_line_; }
  /// How many skipped rows had delimiters or quotes, and so may have been meant as rows.
  int64_t empty_rows() const { return empty_rows_; }
  /// The line of the first skipped row, with others after it, that could be a row of missing values; or 0. With one
  /// column, a blank line is such a row.
  int64_t first_gap() const { return first_gap_; }
  /// The line of the first row with a quoted cell that looks like whole rows, as two stray quotes make; or 0.
  int64_t first_suspect_quote() const { return first_suspect_quote_; }

 private:
  struct FreeParser {
    void operator()(csv_parser* parser) const;
  };

  bool fill_buffer();
  std::string_view peek_line();
  void choose_delimiter();
  void parse_piece(std::string_view piece);
  bool read_row();
  bool read_row_with_text();
  void index_header();
  [[noreturn]] void fail(int64_t line, std::string_view problem) const;
  [[noreturn]] void fail_in_cell(int64_t line, std::string_view problem) const;

  static void end_cell(void* text, size_t size, void* reader) noexcept;
  static void end_row(int terminator, void* reader) noexcept;

  InputFile file_;
  CsvLimits limits_;
  std::unique_ptr<csv_parser, FreeParser> parser_;
  char delimiter_ = ',';
  std::vector<std::string> header_;
  std::map<std::string, size_t> positions_;
  int64_t header_line_ = 0;
  int64_t empty_rows_ = 0;
  int64_t first_gap_ = 0;
  int64_t first_suspect_quote_ = 0;

  /// Bytes read; those from `position_` on have not been parsed.
  std::string buffer_;
  size_t position_ = 0;
  int64_t line_ = 1;
  bool after_carriage_return_ = false;

  /// The row's cells, end to end.
  std::string cells_;
  std::vector<size_t> cell_ends_;
  int64_t row_line_ = 0;
  int64_t line_after_row_ = 0;
  bool row_ended_ = false;
};

}  // namespace lacuna::io
