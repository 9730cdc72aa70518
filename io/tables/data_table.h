// Rows in Arrow's layout, which lie in memory or in a Parquet file.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/tables/arrow_cells.h"

namespace lacuna::io {

/// Consecutive rows of one batch.
struct TableSlice {
  /// Drops up to `rows` rows from the front, and returns how many it dropped.
  int64_t drop_first(int64_t rows) {
    rows = std::min(rows, count);
    first += rows;
    count -= rows;
    return rows;
  }

  /// Row 0 is value number `first` of each column.
  int64_t first = 0;
  int64_t count = 0;
  /// By position in the table. A column that was not asked for may be null.
  std::shared_ptr<const std::vector<const ArrowArray*>> columns{};
};

/// Takes over a batch, whose children are the columns at these positions in a table of `width` columns.
TableSlice slice_of_batch(ArrowArray& batch, std::span<const size_t> positions, size_t width);

/// A table's functions may be called from several threads at once.
class DataTable {
 public:
  /// Returns the next rows, which may be none, or nothing at the end of the table. It borrows the table.
  using Reader = std::function<std::optional<TableSlice>()>;

  DataTable() = default;
  DataTable(const DataTable&) = delete;
  DataTable& operator=(const DataTable&) = delete;
  virtual ~DataTable() = default;

  /// Reads from row `first` on. `columns` holds ascending positions.
  virtual Reader read(int64_t first, const std::vector<size_t>& columns) const = 0;
  /// Copies of a table have the same digest, and other tables most likely do not.
  virtual uint64_t digest() const = 0;

  std::string path;
  int64_t rows = 0;
  std::vector<std::string> names;
  std::vector<ArrowType> types;

 protected:
  /// Sets `names` and `types`, and releases the schema.
  void take_schema(ArrowSchema& schema);
};

/// The ArrowTable that has this path, or null.
std::shared_ptr<const DataTable> find_arrow_table(const std::string& path);
/// Defined only in a build with LACUNA_WITH_PARQUET.
std::shared_ptr<const DataTable> open_parquet(const std::string& path);
/// The ArrowTable or the Parquet file at this path. Returns null for any other path, and reads nothing from a pipe.
std::shared_ptr<const DataTable> open_table(const std::string& path);

}  // namespace lacuna::io
