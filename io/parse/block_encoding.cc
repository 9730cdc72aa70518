// From a block's cells to rows of a schema that does not grow. encoding.cc does the same for one that does.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "io/parse/parsed_block.h"

namespace lacuna::io {
namespace {

/// How many lookups ahead a vocabulary's place is fetched into the cache.
constexpr size_t kLookAhead = 12;

/// For a text that its vocabulary lacks. Returns kUnseen, unless the column knows it by another spelling.
[[gnu::noinline]] int32_t note_unseen(const ColumnFeature& column, const ParsedBlock& block,
                                      const ParsedBlock::Key& key, UnknownTally::Count& count) {
  const std::string_view text = block.text_of(key);
  const int32_t number =
      column.is_canonical ? kUnseen : first_recipe::find_other_spelling(column, text, block.text.is_table);
  if (number == kUnseen && count.example.empty()) count.example = text;
  return number;
}

/// Puts the number of each text in its cell.
void find_texts(const detail::SchemaData& schema, ParsedBlock& block) {
  std::vector<std::vector<ParsedBlock::Key>>& keys = block.keys;
  const bool is_hashed = schema.hash_rows > 0;
  const auto values_of = [&](size_t column) -> const Vocabulary& {
    return schema.columns[schema.owner_of(static_cast<int64_t>(column))].values;
  };
  // For a single row, this puts every column's cache miss under way at once.
  for (size_t column = 0; !is_hashed && column < keys.size(); ++column) {
    for (size_t i = 0; i < std::min(kLookAhead, keys[column].size()); ++i)
      values_of(column).prefetch(keys[column][i].number);
  }
  for (size_t column = 0; column < keys.size(); ++column) {
    if (keys[column].empty()) continue;
    const Vocabulary& values = values_of(column);
    const std::span<const ParsedBlock::Key> met = keys[column];
    const bool is_bag = schema.columns[column].is_bag();
    for (size_t i = 0; i < met.size(); ++i) {
      if (i + kLookAhead < met.size()) values.prefetch(met[i + kLookAhead].number);
      int32_t number = is_hashed ? hashed_number(met[i].number) : values.find(block.query(met[i]));
      if (number == kUnseen) number = note_unseen(schema.columns[column], block, met[i], block.unknown[column]);
      (is_bag ? block.entries[met[i].place].id : block.ids[met[i].place]) = number;
    }
  }
}

/// Copies the first row's cell at `place` to the other rows.
template <class Cell>
void repeat_cell(std::vector<Cell>& cells, size_t place, size_t width) {
  const Cell first = cells[place];
  for (size_t i = place + width; i < cells.size(); i += width) cells[i] = first;
}

/// Turns one row's pairs of numbers into the table rows of its crosses. It skips the crosses that have a mark.
void find_pairs(const detail::SchemaData& schema, std::span<const int64_t> first_rows, std::span<int32_t> cells,
                std::span<const char> skipped) {
  const std::span crosses = cells.last(schema.crosses.size());
  const auto pair_of = [&](size_t cross) {
    return ValuePair{cells[schema.crosses[cross].columns[0]], cells[schema.crosses[cross].columns[1]]};
  };
  for (size_t cross = 0; cross < crosses.size(); ++cross) {
    if (!skipped.empty() && skipped[cross] != 0) continue;
    const uint32_t hash = Vocabulary::hash(pair_of(cross).key());
    schema.crosses[cross].pairs.prefetch(hash);
    crosses[cross] = static_cast<int32_t>(hash);
  }
  for (size_t cross = 0; cross < crosses.size(); ++cross) {
    if (!skipped.empty() && skipped[cross] != 0) continue;
    const ValuePair pair = pair_of(cross);
    const auto hash = static_cast<uint32_t>(crosses[cross]);
    const int32_t number = !pair.is_seen() ? kUnseen
                           : schema.hash_rows > 0
                               ? hashed_number(hash)
                               : schema.crosses[cross].pairs.find({Vocabulary::pack(pair.key()), hash, pair.key()});
    crosses[cross] = schema.row_of(first_rows, static_cast<int64_t>(schema.columns.size() + cross), number);
  }
}

/// A stream's scales come from its first rows. A later index may have values in the thousands, and a step with one of
/// those would ruin every weight in its row's example. So past a bound, a value grows only as its logarithm.
float damped(float value) {
  constexpr float kBound = 8;
  return std::abs(value) <= kBound ? value : std::copysign(kBound + std::log(std::abs(value) / kBound), value);
}

/// Gives keys to all but the texts, which have theirs.
void complete_keys(const detail::SchemaData& schema, ParsedBlock& block) {
  const KeyLayout layout = schema.key_layout();
  const int64_t singles = schema.single_columns(), width = schema.ids_per_example();
  std::vector<int64_t>& keys = block.id_keys;
  for (int64_t column = 0; column < singles; ++column) {
    const ColumnFeature& feature = schema.columns[column];
    const int64_t end = width * block.rows_with(column);
    for (int64_t i = column; feature.encoding == Encoding::BUCKETS && i < end; i += width)
      keys[i] = layout.key_of_bucket(column, feature.buckets.of(std::bit_cast<float>(block.ids[i])));
    for (int64_t i = column; feature.is_id() && i < end; i += width)
      keys[i] = block.ids[i] == kUnseen ? kUnseen : keys[i];
    if (block.in_context[column] != 0) repeat_cell(keys, column, width);
  }
  schema.set_keys_of_pairs(keys);
  for (size_t i = 0; schema.is_scaled() && i < block.entries.size(); ++i) {
    const float factor = schema.columns[0].scales.factor(hashed_number(static_cast<uint32_t>(block.entry_keys[i])));
    block.entries[i].weight = damped(block.entries[i].weight * factor);
  }
}

/// Moves each amount in an outer bucket inwards, until it is in a bucket that the model has trained.
void leave_untrained_buckets(const detail::SchemaData& schema, int64_t column, const ParsedBlock::RowTest& test,
                             ParsedBlock& block) {
  const Buckets& buckets = schema.columns[column].buckets;
  const int64_t first_key = schema.key_layout().key(column, 0);
  const auto has_row = [&](int32_t bucket) {
    const int64_t key = first_key + bucket;
    char has_learnt = 0;
    test({&key, 1}, {&has_learnt, 1});
    return has_learnt != 0;
  };
  std::unordered_map<int64_t, int64_t> nearest;
  for (size_t i = column; i < block.id_keys.size(); i += schema.ids_per_example()) {
    int64_t& key = block.id_keys[i];
    if (key < first_key + Buckets::kFirstOuter) continue;
    const auto [found, is_new] = nearest.try_emplace(key, key);
    if (is_new) found->second = first_key + buckets.nearest_with_row(static_cast<int32_t>(key - first_key), has_row);
    key = found->second;
  }
}

}  // namespace

void ParsedBlock::encode(const Schema& schema) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const int64_t singles = data.single_columns();
  for (int64_t column = 0; column < singles; ++column) unknown[column].values = rows_with(column);
  if (data.is_keyed) return complete_keys(data, *this);
  const std::span<const int64_t> first_rows = detail::DatasetAccess::first_rows(schema);
  const int64_t width = singles + std::ssize(data.crosses);
  find_texts(data, *this);
  for (int64_t column = 0; column < singles; ++column) {
    const ColumnFeature& feature = data.columns[column];
    const int64_t end = width * rows_with(column);
    for (int64_t i = column; feature.encoding == Encoding::BUCKETS && i < end; i += width)
      ids[i] = feature.buckets.of(std::bit_cast<float>(ids[i]));
    if (in_context[column] != 0 && width > singles) repeat_cell(ids, column, width);
  }
  const std::span shared_crosses = std::span(in_context).subspan(data.columns.size(), data.crosses.size());
  for (int64_t row = 0; width > singles && row < size(); ++row)
    find_pairs(data, first_rows, std::span(ids).subspan(row * width, width),
               shared_crosses.first(row > 0 ? width - singles : 0));
  for (int64_t slot = singles; slot < width; ++slot) {
    if (shared_crosses[slot - singles] != 0) repeat_cell(ids, slot, width);
  }
  for (int64_t column = 0; column < singles; ++column) {
    const auto row_of = data.rows_of(first_rows, column);
    int64_t unseen = 0;
    for (int64_t i = column, end = width * rows_with(column); i < end; i += width) {
      unseen += ids[i] == kUnseen ? 1 : 0;
      ids[i] = row_of(ids[i]);
    }
    unknown[column].unknown += unseen;
    if (in_context[column] != 0) repeat_cell(ids, column, width);
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    const int64_t column = data.column_of_origin(singles, entry_origins[i]);
    if (entries[i].is_gap() || data.columns[column].lists_numbers()) continue;
    ++unknown[column].values;
    unknown[column].unknown += entries[i].id == kUnseen ? 1 : 0;
    entries[i].weight *= data.columns[column].scales.factor(entries[i].id);
    entries[i].id = data.row_of(first_rows, column, entries[i].id);
  }
}

void ParsedBlock::find_untrained(const Schema& schema, const RowTest& test) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const int64_t singles = data.single_columns(), width = data.ids_per_example();
  data.is_keyed ? tested_rows.assign(id_keys.begin(), id_keys.end()) : tested_rows.assign(ids.begin(), ids.end());
  for (size_t i = 0; i < entries.size(); ++i) tested_rows.push_back(data.is_keyed ? entry_keys[i] : entries[i].id);
  // Only texts can be unknown.
  for (int64_t slot = 0; slot < width; ++slot) {
    const bool has_texts = slot < singles && data.columns[slot].encoding != Encoding::BUCKETS;
    for (size_t i = slot + (has_texts ? width * rows_with(slot) : 0); i < ids.size(); i += width)
      tested_rows[i] = kUnseen;
    if (slot < singles && data.columns[slot].buckets.range) leave_untrained_buckets(data, slot, test, *this);
  }
  has_learnt.resize(tested_rows.size());
  test(tested_rows, has_learnt);
  const auto is_unknown = [&](size_t i) { return tested_rows[i] != kUnseen && has_learnt[i] == 0; };
  for (int64_t column = 0; column < singles; ++column) {
    for (size_t i = column; i < ids.size(); i += width) unknown[column].unknown += is_unknown(i) ? 1 : 0;
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    UnknownTally::Count& count = unknown[data.column_of_origin(singles, entry_origins[i])];
    count.values += data.is_keyed && entry_keys[i] != kUnseen ? 1 : 0;
    count.unknown += is_unknown(ids.size() + i) ? 1 : 0;
  }
  for (size_t column = 0; column < keys.size(); ++column) {
    if (unknown[column].unknown == 0) continue;
    const size_t first = data.columns[column].is_bag() ? ids.size() : 0;
    const auto found =
        std::ranges::find_if(keys[column], [&](const Key& key) { return is_unknown(first + key.place); });
    if (found != keys[column].end()) unknown[column].example = text_of(*found);
  }
}

void ParsedBlock::repeat_context(const Schema& schema) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  for (size_t column = 0, place = 0; !kept_numbers.empty() && column < data.columns.size(); ++column) {
    if (!data.columns[column].keeps_number()) continue;
    if (in_context[column] != 0) repeat_cell(kept_numbers, place, kept_numbers.size() / size());
    ++place;
  }
  for (size_t column = 0; column < vectors.size(); ++column) {
    const size_t width = data.vectors[column].width, given = vectors[column].size();
    vectors[column].resize(width * size());
    for (size_t i = given; i < vectors[column].size(); i += width)
      std::copy_n(vectors[column].data(), width, &vectors[column][i]);
  }
  if (!data.has_bags()) return;

  const auto column_of = [&, singles = data.single_columns()](int64_t entry) {
    return data.column_of_origin(singles, entry_origins[entry]);
  };
  std::vector<int64_t> own(entries.size()), shared;
  std::iota(own.begin(), own.end(), 0);
  std::vector<int64_t> order(own.begin(), own.begin() + entry_ends[0]);
  std::ranges::copy_if(order, std::back_inserter(shared),
                       [&](int64_t entry) { return entry < context_entries || in_context[column_of(entry)] != 0; });
  if (shared.empty()) return;
  for (int64_t row = 1, first = entry_ends[0]; row < size(); ++row) {
    std::ranges::merge(shared, std::span(own).subspan(first, entry_ends[row] - first), std::back_inserter(order), {},
                       column_of, column_of);
    first = std::exchange(entry_ends[row], std::ssize(order));
  }
  const auto reorder = [&]<class Item>(std::vector<Item>& items) {
    const std::vector<Item> before = items;
    items.resize(before.empty() ? 0 : order.size());
    for (size_t i = 0; i < items.size(); ++i) items[i] = before[order[i]];
  };
  reorder(entries);
  reorder(entry_origins);
  reorder(entry_keys);
}

void ParsedBlock::gather(const Schema& schema, int64_t first, int64_t end, Batch& batch) const {
  const auto copy = [&](const auto& all, int64_t width, auto& some) {
    // Only the first row may have a context's vector.
    if (end * width <= std::ssize(all)) some.assign(all.begin() + first * width, all.begin() + end * width);
  };
  const int64_t rows = std::max<int64_t>(1, size());
  schema.is_keyed() ? copy(id_keys, std::ssize(id_keys) / rows, batch.ids)
                    : copy(ids, std::ssize(ids) / rows, batch.ids);
  copy(kept_numbers, std::ssize(kept_numbers) / rows, batch.numbers);
  batch.vectors.resize(vectors.size());
  for (size_t i = 0; i < vectors.size(); ++i) copy(vectors[i], schema.vectors()[i].width, batch.vectors[i]);
  if (!schema.has_bags()) return;
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  clear_bags(data, batch);
  for (int64_t row = first; row < end; ++row)
    append_bags(data, entries, entry_origins, row == 0 ? 0 : entry_ends[row - 1], entry_ends[row], batch, entry_keys);
}

}  // namespace lacuna::io
