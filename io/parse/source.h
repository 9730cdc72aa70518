// Whatever a data path names: a text file, a Parquet file or an ArrowTable.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "io/tables/table_source.h"
#include "io/text/csv_head.h"

namespace lacuna::io {

struct FileLayout;

/// Rows that have yet to be parsed.
struct RawBlock {
  /// For a table, this has no text. It only says where the rows are.
  TextBlock text{};
  TableBlock table{};
};

class Source {
 public:
  /// The arguments are those of TextSource. For a table, `range` counts rows and not bytes.
  explicit Source(const std::string& path, Pace pace = Pace::WAIT_FOR_BLOCKS, ByteRange range = {},
                  const std::atomic<bool>* stop = nullptr);

  /// Finds the names of the columns, and moves past any header.
  CsvHead read_head(const CsvHints& hints);
  /// The first rows, from which a schema is guessed. It does not move on.
  RawBlock peek(char delimiter);
  /// Reads the next block, or returns false at the end.
  bool next(const FileLayout& layout, RawBlock& block);
  bool would_wait(char delimiter) { return text && text->would_wait(delimiter); }
  /// A table's rows count as its lines.
  int64_t lines_read() const { return text ? text->lines_read() : table->rows_read(); }

  /// Exactly one of these is set.
  std::optional<TextSource> text;
  std::optional<TableSource> table;
};

/// Replaces each folder with its parts, as `files_in` does. Tables without rows at the front are left out, since the
/// first source decides the schema. Spark often writes such a part.
std::vector<std::string> sources_in(const std::vector<std::string>& given);

}  // namespace lacuna::io
