#include <fmt/format.h>
#include <lacuna/io/stream_reader.h>

#include <algorithm>

#include "io/rows/row_stream.h"

namespace lacuna::io {

StreamReader::StreamReader(const std::vector<std::string>& paths, const SchemaOptions& options) {
  if (!has_label(options.task) || options.hash_rows || options.min_count > 1)
    throw Error("a stream needs a label, and its keys take neither {.hash_rows} nor {.min_count}");
  rows_ = std::make_shared<RowStream>(paths, options, [] { return false; });
  rows_->start({});
}

StreamReader::StreamReader(const std::vector<std::string>& paths, const Schema& schema, int threads) {
  const auto has_zooms = [](const ColumnFeature& column) { return !column.buckets.zooms.empty(); };
  if (!schema.is_keyed() || std::ranges::any_of(detail::DatasetAccess::data(schema)->columns, has_zooms))
    throw Error("a StreamReader takes only the schema of another StreamReader");
  rows_ = std::make_shared<RowStream>(paths, schema, threads);
  rows_->start({});
}

const Schema& StreamReader::schema() const { return rows_->schema(); }

bool StreamReader::next(int64_t count, Batch& batch) {
  if (count < 1) throw Error(fmt::format("a batch needs at least 1 row, not {}", count));
  for (bool has_rows = false; !has_rows && bad_rows_.empty();) {
    has_rows = rows_->peek(count, batch);
    for (SkippedRow& row : rows_->take_bad_rows(count)) bad_rows_.push_back(std::move(row.message));
    std::ranges::reverse(bad_rows_);
  }
  if (!bad_rows_.empty()) {
    const std::string message = std::move(bad_rows_.back());
    bad_rows_.pop_back();
    throw Error(message);
  }
  rows_->skip(std::ssize(batch.labels));
  return !batch.labels.empty();
}

std::vector<std::string> StreamReader::take_notes() { return rows_->take_notes(); }

}  // namespace lacuna::io
