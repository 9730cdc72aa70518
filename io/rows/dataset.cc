#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/io/dataset.h>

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
  stored.gather_share(rows, batch);
}

}  // namespace lacuna::io
