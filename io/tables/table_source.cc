#include "io/tables/table_source.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lacuna::io {
namespace {

constexpr int64_t kTopRows = 10'000;
constexpr double kAnyCells = std::numeric_limits<double>::infinity();

/// About how many values each of the slice's first rows has, counting the items of lists and maps.
double cells_in_row(const TableBlock& block, const TableSlice& slice, const std::vector<size_t>& columns) {
  const int64_t rows = std::min<int64_t>(slice.count, 64);
  int64_t items = 0;
  for (const size_t column : columns) {
    const ArrowCells cells = block.cells(slice, column);
    for (int64_t row = 0; row < rows && cells.type().shape() != CellShape::VALUE; ++row)
      items += cells.items(row).second - cells.items(row).first;
  }
  return static_cast<double>(1 + columns.size()) + static_cast<double>(items) / static_cast<double>(rows);
}

}  // namespace

int64_t TableSource::Cursor::take(const std::vector<size_t>& columns, int64_t rows, double cells, TableBlock& block) {
  block.slices.clear();
  int64_t taken = 0;
  while (taken < rows && cells > 0) {
    if (rest.count == 0) {
      std::optional<TableSlice> next = reader();
      if (!next) break;
      rest = *std::move(next);
      continue;
    }
    const double width = cells_in_row(block, rest, columns);
    TableSlice& slice = block.slices.emplace_back(rest);
    slice.count =
        rest.drop_first(static_cast<int64_t>(std::min(static_cast<double>(rows - taken), std::ceil(cells / width))));
    taken += slice.count;
    cells -= width * static_cast<double>(slice.count);
  }
  return taken;
}

TableSource::TableSource(std::shared_ptr<const DataTable> table, int64_t first, int64_t end)
    : table_(std::move(table)), first_(first), end_(std::min(end, table_->rows)) {
  // pandas writes all the timestamps of a column with as many digits as any of them needs.
  const auto shared_types = std::make_shared<std::vector<ArrowType>>(table_->types);
  std::vector<ArrowType>& types = *shared_types;
  types_ = shared_types;
  std::vector<size_t> times;
  for (size_t column = 0; column < types.size(); ++column) {
    if (types[column].kind == ArrowType::Kind::TIMESTAMP && !types[column].has_zone) times.push_back(column);
  }
  TableBlock block{types_};
  if (!times.empty()) Cursor{table_->read(0, times)}.take(times, kTopRows, kAnyCells, block);
  for (const size_t column : times) {
    int& decimals = types[column].least_decimals = ArrowType::kDateAlone;
    for (const TableSlice& slice : block.slices) {
      const ArrowCells cells = block.cells(slice, column);
      for (int64_t row = 0; row < slice.count; ++row) decimals = std::max(decimals, cells.decimals_needed(row));
    }
  }
}

CsvHead TableSource::head(bool has_names) const {
  std::vector<TypedColumn> columns;
  for (size_t i = 0; i < types_->size(); ++i)
    columns.push_back({table_->names[i], (*types_)[i].shape(), (*types_)[i].format,
                       (*types_)[i].kind == ArrowType::Kind::DICTIONARY});
  return {path(), std::move(columns), has_names};
}

TableBlock TableSource::top() const {
  // The 4 MiB at the top of a text file cannot hold more cells than this.
  constexpr int64_t kMostCells = 2 << 20;
  std::vector<size_t> columns;
  for (size_t i = 0; i < types_->size(); ++i) {
    if ((*types_)[i].shape() != CellShape::UNSUPPORTED) columns.push_back(i);
  }
  // The number of rows must not depend on the batches, so the items of lists are not counted.
  const int64_t rows = std::min(kTopRows, kMostCells / std::max<int64_t>(1, std::ssize(columns)));
  TableBlock block{types_};
  Cursor{table_->read(0, columns)}.take(columns, rows, kAnyCells, block);
  return block;
}

bool TableSource::next(const std::vector<size_t>& columns, TableBlock& block) {
  // A block's cells stay in a core's cache. But a block has a fixed cost for each column, so it gets some rows at
  // least.
  constexpr size_t kBlockCells = 32 << 10, kLeastRows = 16;
  if (!cursor_.reader) cursor_.reader = table_->read(first_, columns);
  block.types = types_;
  const auto cells = static_cast<double>(std::max(kBlockCells, kLeastRows * columns.size()));
  const int64_t rows = cursor_.take(columns, end_ - first_ - rows_read_, cells, block);
  rows_read_ += rows;
  return rows > 0;
}

}  // namespace lacuna::io
