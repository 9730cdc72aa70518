// A table, as blocks of rows that can be parsed side by side.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "io/tables/data_table.h"

namespace lacuna::io {

/// Consecutive rows, which may come from several batches. They keep their batches alive.
struct TableBlock {
  ArrowCells cells(const TableSlice& slice, size_t column) const {
    return {(*types)[column], *(*slice.columns)[column], slice.first};
  }

  std::shared_ptr<const std::vector<ArrowType>> types{};
  std::vector<TableSlice> slices{};
};

/// Reads the rows [first, end) of a table once.
class TableSource {
 public:
  TableSource(std::shared_ptr<const DataTable> table, int64_t first, int64_t end);

  const std::string& path() const { return table_->path; }
  /// If `has_names` is false, the columns are named 1, 2, 3...
  CsvHead head(bool has_names) const;
  /// The table's first 10,000 rows, or fewer if they are very wide. They have every column whose type is supported.
  TableBlock top() const;

  /// Reads the next block, or returns false at the end. Every call must ask for the same ascending `columns`.
  bool next(const std::vector<size_t>& columns, TableBlock& block);
  int64_t rows_read() const { return rows_read_; }

 private:
  /// Cuts the batches of one reading into blocks.
  struct Cursor {
    /// Gives `block`, which has its types, up to `rows` rows. It stops early once they hold about `cells` values.
    /// Returns the number of rows.
    int64_t take(const std::vector<size_t>& columns, int64_t rows, double cells, TableBlock& block);

    DataTable::Reader reader{};
    TableSlice rest{};
  };

  std::shared_ptr<const DataTable> table_;
  std::shared_ptr<const std::vector<ArrowType>> types_;
  int64_t first_;
  int64_t end_;
  int64_t rows_read_ = 0;
  Cursor cursor_;
};

}  // namespace lacuna::io
