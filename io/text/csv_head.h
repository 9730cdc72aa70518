// The top of a delimited file: its title, its header and its delimiter. A table's columns are described likewise.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/text/text_source.h"

namespace lacuna::io {

/// What is known of a file before it is read.
struct CsvHints {
  bool knows_name() const { return anchor && !anchor->empty(); }

  /// The name of a column that the header has, or an empty name if none is known. Without an anchor, there is no
  /// header, and columns are named 1, 2, 3...
  std::optional<std::string> anchor{};
  /// The delimiter to try first, or empty.
  std::string delimiter{};
  /// True if no other delimiter may be tried.
  bool is_delimiter_fixed = false;
  /// True if a row may lack its last cells, which then count as empty.
  bool pads_rows = false;
  /// Without a header, the number of columns that an earlier file had, or 0.
  int64_t columns = 0;
  /// How many of those columns are labels.
  int64_t labels = 1;
  /// How many names the header must have to be of use. A narrower line with the anchor may be a title.
  int64_t needed_names = 0;
  /// False if a schema has settled the header and the delimiter, so that no error may advise their options.
  bool has_options = true;
};

/// What each cell of a column holds. In a text file it is always one VALUE. SPARSE is a map from indices to numbers.
enum class CellShape { VALUE, LIST, SPARSE, UNSUPPORTED };

/// A column of a table.
struct TypedColumn {
  std::string name;
  CellShape shape;
  /// Arrow's format string.
  std::string format;
  /// True for a dictionary, which is what a DataFrame's categories become.
  bool holds_categories = false;
};

/// What the top of a file says of its rows.
struct CsvHead {
  /// Finds the header in the first lines of a file. The header is the first line with the anchor as a column or, if no
  /// line has it, the first line with text.
  CsvHead(const TextBlock& top, const CsvHints& hints);
  /// Finds the header in the same way, and moves `source` past any title and the header. In a pipe, this waits for as
  /// many lines as it takes to tell a title from the first row.
  CsvHead(TextSource& source, const CsvHints& hints);
  /// The head of a table. If `has_names` is false, the columns are named 1, 2, 3...
  CsvHead(std::string table_path, std::vector<TypedColumn> columns, bool has_names);

  /// The delimiter as a TextSource takes it: 0 if it has several bytes.
  char letter() const { return delimiter.size() == 1 ? delimiter[0] : '\0'; }
  /// False for a comma, a semicolon or a tab, which are always tried.
  bool has_rare_delimiter() const { return letter() != ',' && letter() != ';' && letter() != '\t'; }
  /// The position of the column with this name. Failing that, the position of the only column whose name differs just
  /// in letter case. If there is no such column, throws an error that lists the names.
  size_t column(const std::string& name) const;
  /// In any letter case.
  bool has_column(const std::string& name) const;
  CellShape shape(size_t column) const { return is_table ? typed_columns[column].shape : CellShape::VALUE; }
  bool holds_categories(size_t column) const { return is_table && typed_columns[column].holds_categories; }
  /// Throws unless the column holds single values or, if `may_be_list`, lists.
  void require_values(size_t column, bool may_be_list = false) const;
  [[noreturn]] void fail(std::string_view problem) const;

  std::string path;
  std::string delimiter;
  bool has_header = false;
  bool pads_rows = false;
  /// The columns' names. Any name may be empty, and the names that are not empty are distinct.
  std::vector<std::string> names;
  std::map<std::string, size_t> positions;
  std::multimap<std::string, size_t> folded_positions;
  /// The line number of the header or, without a header, of the first row.
  int64_t line = 0;
  int64_t title_lines = 0;
  /// How many rows with every cell empty have been passed over on the way to the first row.
  int64_t empty_rows = 0;
  /// If rows are padded and there is no header, the most cells that any of the first rows has.
  int64_t widest_top_row = 0;
  /// The byte offset in the file's first lines at which the rows start.
  size_t rows_begin = 0;
  bool is_table = false;
  /// Empty for a text file.
  std::vector<TypedColumn> typed_columns;

 private:
  void index_names();

  bool has_options_ = true;
};

}  // namespace lacuna::io
