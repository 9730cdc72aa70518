#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/io/dataset.h>
#include <xxhash.h>

#include <algorithm>

#include "graph/system/prefetch.h"
#include "io/features/reading.h"

namespace lacuna {

uint64_t detail::StoredRows::fingerprint() const {
  uint64_t hash = count;
  const auto add = [&](const auto&... spools) {
    ((hash = XXH3_64bits_withSeed(spools.values.data(), spools.values.size_bytes(), hash)), ...);
  };
  add(ids, entries, entry_ends, labels, weights);
  return hash;
}

namespace io {

Dataset::Dataset(std::shared_ptr<const detail::StoredRows> rows)
    : rows_(std::move(rows)), schema_(detail::DatasetAccess::schema(rows_->schema)) {}

Dataset::Dataset(const std::vector<std::string>& paths, const SchemaOptions& options)
    : Dataset(read_with_new_schema(paths, options)) {}

Dataset::Dataset(const std::vector<std::string>& paths, const Schema& schema, const ReadOptions& options)
    : Dataset(read_with_schema(paths, detail::DatasetAccess::data(schema), options)) {}

int64_t Dataset::size() const { return rows_->count; }
const std::vector<std::string>& Dataset::notes() const { return rows_->notes; }

void Dataset::gather(std::span<const int64_t> rows, Batch& batch) const {
  const detail::StoredRows& stored = *rows_;
  for (const int64_t row : rows) {
    if (row < 0 || row >= stored.count)
      throw Error(fmt::format("row {} is outside the dataset's {} rows", row, stored.count));
    // The rows are far apart, and all are wanted at once.
    constexpr int64_t kIdsInLine = 16;
    for (int64_t i = 0; i < std::min(stored.width, 4 * kIdsInLine); i += kIdsInLine)
      detail::prefetch(&stored.ids.values[row * stored.width + i]);
  }
  const auto pick = [&](std::span<const float> all, std::vector<float>& picked) {
    picked.resize(all.empty() ? 0 : rows.size());
    for (size_t i = 0; i < picked.size(); ++i) picked[i] = all[rows[i]];
  };
  pick(stored.labels.values, batch.labels);
  pick(stored.weights.values, batch.weights);
  batch.weights.resize(batch.labels.size(), 1);
  batch.ids.resize(rows.size() * stored.width);
  auto out = batch.ids.begin();
  for (const int64_t row : rows) out = std::copy_n(stored.ids.values.begin() + row * stored.width, stored.width, out);

  const int64_t numbers = std::ssize(stored.numbers.values) / std::max<int64_t>(1, stored.count);
  batch.numbers.resize(rows.size() * numbers);
  auto number = batch.numbers.begin();
  for (const int64_t row : rows) number = std::copy_n(stored.numbers.values.begin() + row * numbers, numbers, number);

  batch.bag_ids.clear();
  batch.bag_weights.clear();
  batch.bag_offsets.assign(schema_.has_bags() ? 1 : rows.size() + 1, 0);
  if (!schema_.has_bags()) return;
  const std::span<const int64_t> ends = stored.entry_ends.values;
  for (const int64_t row : rows) {
    for (int64_t i = row == 0 ? 0 : ends[row - 1]; i < ends[row]; ++i) {
      batch.bag_ids.push_back(stored.entries.values[i].id);
      batch.bag_weights.push_back(stored.entries.values[i].weight);
    }
    batch.bag_offsets.push_back(std::ssize(batch.bag_ids));
  }
}

}  // namespace io
}  // namespace lacuna
