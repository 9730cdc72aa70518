#include "models/serve/mixed_rows.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "io/rows/batches.h"

namespace lacuna::models {

size_t EncodedRow::bytes() const {
  return sizeof(EncodedRow) + sizeof(int64_t) * (ids.size() + halves.size()) + sizeof(float) * floats.size() +
         sizeof(Item) * items.size();
}

ColumnMap::ColumnMap(const io::Schema& schema) : schema_(schema) {
  if (data_.format != io::Format::CSV) {
    if (schema.is_hashed() || schema.is_keyed())
      throw OptionError("a hashed or keyed model of LIBSVM or libffm rows keeps no indices, so it cannot be explained");
    const io::Vocabulary& indices = data_.columns[0].values;
    std::vector<int32_t> rows(indices.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::ranges::sort(rows, {}, [&](int32_t row) { return std::pair(indices[row].size(), indices[row]); });
    of_items_.resize(rows.size());
    for (const int32_t row : rows) {
      of_items_[row] = static_cast<int32_t>(names_.size());
      names_.emplace_back(indices[row]);
    }
    return;
  }
  io::Vocabulary known;
  for (const io::Schema::Column& column : schema.columns()) {
    if (known.add(column.name) == std::ssize(names_)) names_.push_back(column.name);
  }
  for (const io::ColumnFeature& feature : data_.columns) {
    (feature.is_bag() ? of_items_ : of_singles_).push_back(known.find(feature.name));
    if (data_.keeps_numbers && feature.keeps_number()) of_numbers_.push_back(known.find(feature.name));
  }
  for (const io::VectorColumn& vector : data_.vectors) of_vectors_.push_back(known.find(vector.name));
}

std::vector<EncodedRow> ColumnMap::rows_of(const io::ParsedBlock& block) const {
  const std::vector<int64_t> halves = halves_of(block);
  const int64_t width = data_.ids_per_example();
  std::vector<EncodedRow> rows(block.size());
  io::Batch batch;
  for (int64_t i = 0, next = 0; i < block.size(); ++i) {
    EncodedRow& row = rows[i];
    block.gather(schema_, i, i + 1, batch);
    row.ids = batch.ids;
    if (!halves.empty()) row.halves.assign(&halves[i * width], &halves[i * width + of_singles_.size()]);
    row.floats = batch.numbers;
    for (const std::vector<float>& vector : batch.vectors)
      row.floats.insert(row.floats.end(), vector.begin(), vector.end());
    for (; data_.has_bags() && next < block.entry_ends[i]; ++next) {
      const int32_t origin = block.entry_origins[next];
      const int32_t place = data_.format == io::Format::CSV ? origin : block.entries[next].id;
      row.items.push_back({block.entries[next], origin, place == io::kUnseen ? place : of_items_[place],
                           data_.is_keyed ? block.entry_keys[next] : 0});
    }
  }
  return rows;
}

// Encoding has replaced each value's number with its table row, so this works back from there.
std::vector<int64_t> ColumnMap::halves_of(const io::ParsedBlock& block) const {
  if (data_.crosses.empty()) return {};
  if (data_.is_keyed) return block.id_keys;
  std::vector<int64_t> halves(block.ids.size(), io::kUnseen);
  for (int64_t feature = 0, width = data_.ids_per_example(); feature < std::ssize(of_singles_); ++feature) {
    const io::ColumnFeature& column = data_.columns[feature];
    if (data_.hash_rows > 0 && column.encoding != io::Encoding::BUCKETS) {
      for (const io::ParsedBlock::Key& key : block.keys[feature]) halves[key.place] = io::hashed_number(key.number);
      continue;
    }
    const auto row_of = data_.rows_of(first_rows_, feature);
    for (size_t i = feature; i < halves.size(); i += width) {
      if (block.ids[i] == io::kUnseen) continue;
      int32_t number = data_.hash_rows > 0 ? 0 : block.ids[i] - row_of(0);
      while (row_of(number) != block.ids[i] && number < column.size()) ++number;
      halves[i] = number;
    }
  }
  return halves;
}

int64_t ColumnMap::id_of_pair(size_t cross, int64_t first, int64_t second) const {
  if (first == io::kUnseen || second == io::kUnseen) return io::kUnseen;
  const auto feature = static_cast<int64_t>(data_.columns.size() + cross);
  if (data_.is_keyed) return data_.key_layout().key_of_pair(feature, first, second);
  const io::ValuePair pair{static_cast<int32_t>(first), static_cast<int32_t>(second)};
  return data_.row_of(first_rows_, feature,
                      data_.hash_rows > 0 ? io::hashed_number(io::Vocabulary::hash(pair.key()))
                                          : data_.crosses[cross].pairs.find(pair.key()));
}

EncodedRow ColumnMap::blank_row() const {
  EncodedRow row;
  row.ids.assign(data_.ids_per_example(), io::kUnseen);
  row.halves.assign(of_singles_.size(), io::kUnseen);
  row.floats.assign(of_numbers_.size(), NAN);
  for (const io::VectorColumn& vector : data_.vectors) row.floats.insert(row.floats.end(), vector.width, 0);
  return row;
}

std::vector<int32_t> ColumnMap::columns_of(const EncodedRow& first, const EncodedRow& second) const {
  std::vector<int32_t> columns(data_.format == io::Format::CSV ? names_.size() : 0);
  std::iota(columns.begin(), columns.end(), 0);
  if (!columns.empty()) return columns;
  for (const EncodedRow* const row : {&first, &second})
    std::ranges::transform(row->items, std::back_inserter(columns), &EncodedRow::Item::column);
  std::erase(columns, io::kUnseen);
  std::ranges::sort(columns);
  columns.erase(std::unique(columns.begin(), columns.end()), columns.end());
  return columns;
}

RowMixer::RowMixer(const ColumnMap& columns, const Model& model, const Scorer& scorer)
    : is_own(columns.names().size()), map_(columns), scorer_(scorer), scratch_(model, columns.schema_) {
  io::clear_rows(map_.schema_, scratch_.batch);
}

void RowMixer::add(const EncodedRow& own, const EncodedRow& other) {
  io::Batch& batch = scratch_.batch;
  const auto source = [&](int32_t column) -> const EncodedRow& { return is_own[column] != 0 ? own : other; };
  const size_t singles = map_.of_singles_.size();
  const auto ids = batch.ids.insert(batch.ids.end(), own.ids.begin(), own.ids.end());
  for (int64_t i = 0; std::cmp_less(i, singles); ++i) ids[i] = source(map_.of_singles_[i]).ids[i];
  for (size_t cross = 0; cross < map_.data_.crosses.size(); ++cross) {
    const auto [a, b] = map_.data_.crosses[cross].columns;
    const EncodedRow &first = source(map_.of_singles_[a]), &second = source(map_.of_singles_[b]);
    ids[static_cast<int64_t>(singles + cross)] =
        &first == &second ? first.ids[singles + cross] : map_.id_of_pair(cross, first.halves[a], second.halves[b]);
  }
  int64_t place = 0;
  for (const int32_t column : map_.of_numbers_) batch.numbers.push_back(source(column).floats[place++]);
  for (size_t i = 0; i < batch.vectors.size(); place += map_.data_.vectors[i++].width) {
    const auto start = source(map_.of_vectors_[i]).floats.begin() + place;
    batch.vectors[i].insert(batch.vectors[i].end(), start, start + map_.data_.vectors[i].width);
  }
  if (map_.data_.has_bags()) add_bags(own, other);
  constexpr size_t kMostItems = 1 << 16;
  if (++waiting_ == scorer_.batch_size() || batch.bag_ids.size() > kMostItems) run_batch();
}

// Parallel lists may come to differ in length. A Feeder then aligns their ends, and fills up with missing items.
void RowMixer::add_bags(const EncodedRow& own, const EncodedRow& other) {
  entries_.clear();
  origins_.clear();
  keys_.clear();
  for (const bool takes_own : {true, false}) {
    for (const EncodedRow::Item& item : (takes_own ? own : other).items) {
      if ((item.column == io::kUnseen || is_own[item.column] != 0) != takes_own) continue;
      entries_.push_back(item.entry);
      origins_.push_back(item.origin);
      if (map_.data_.is_keyed) keys_.push_back(item.key);
    }
  }
  io::append_bags(map_.data_, entries_, origins_, 0, std::ssize(entries_), scratch_.batch, keys_);
}

void RowMixer::run_batch() {
  scorer_.run(scratch_, results_);
  require_finite_outputs(results_);
  outputs_.insert(outputs_.end(), results_.begin(), results_.end());
  io::clear_rows(map_.schema_, scratch_.batch);
  waiting_ = 0;
}

std::vector<float> RowMixer::take_outputs() {
  if (waiting_ > 0) run_batch();
  return std::exchange(outputs_, {});
}

}  // namespace lacuna::models
