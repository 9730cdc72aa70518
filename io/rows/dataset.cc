#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/io/dataset.h>

#include <algorithm>

#include "io/rows/reading.h"

namespace lacuna::io {

Dataset::Dataset(std::shared_ptr<const detail::StoredRows> rows)
    : rows_(std::move(rows)), schema_(detail::DatasetAccess::schema(rows_->schema)) {}

Dataset::Dataset(const std::vector<std::string>& paths, const SchemaOptions& options)
    : Dataset(read_with_new_schema(paths, options)) {}

Dataset::Dataset(const std::vector<std::string>& paths, const Schema& schema, const ReadOptions& options)
    : Dataset(read_with_schema(paths, detail::DatasetAccess::data(schema), options)) {}

int64_t Dataset::size() const { return rows_->count; }
const std::vector<std::string>& Dataset::notes() const { return rows_->notes; }
const std::vector<UnknownValues>& Dataset::unknown_values() const { return rows_->unknown_values; }

void Dataset::gather(std::span<const int64_t> rows, Batch& batch) const {
  const detail::StoredRows& stored = *rows_;
  for (const int64_t row : rows) {
    if (row < 0 || row >= stored.count)
      throw Error(fmt::format("row {} is outside the dataset's {} rows", row, stored.count));
  }
  if (stored.is_split()) {
    std::vector<int64_t> own;
    std::ranges::copy_if(rows, std::back_inserter(own), [held = stored.held](int64_t row) {
      return row >= held.first && row < held.first + held.count;
    });
    return stored.gather(own, batch);
  }
  const size_t first = rows.size() * stored.rank / stored.ranks;
  stored.gather(rows.subspan(first, rows.size() * (stored.rank + 1) / stored.ranks - first), batch);
}

}  // namespace lacuna::io
