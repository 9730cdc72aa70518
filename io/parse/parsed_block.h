// Some rows on their way to rows of the embedding table: one block of a source, or one request to a Predictor.
#pragma once

#include <algorithm>
#include <bit>
#include <exception>
#include <forward_list>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/parse/bags.h"
#include "io/parse/file_layout.h"
#include "io/parse/unknown_values.h"
#include "io/parse/vector_cells.h"
#include "io/text/cell_values.h"
#include "io/text/csv.h"

namespace lacuna::io {

/// A ParsedBlock keeps its memory from one block of text to the next.
///
/// A cell of `ids` or `entries` goes through three forms:
/// 1. A code, from parsing. The code is a float's bits for a number, and comes from a Key for a text.
/// 2. The value's number within its feature.
/// 3. A row of the table.
///
/// A request may have a context, whose cells all its rows share. Only the first row is given those cells.
///
/// With a keyed schema, the result is in `id_keys` and `entry_keys` instead. A text gets its key as it is parsed.
struct ParsedBlock : RawBlock {
  /// A text that has yet to be numbered.
  struct Key {
    bool is_packed() const { return text == 0 || text % 256 != 0; }

    /// `Vocabulary::pack` of the text, so that numbering need not read the block again. A text that is too long for
    /// that, or starts with a zero byte, is in `long_texts`, and this is 256 times its position there, counted from 1.
    uint64_t text;
    /// The text's hash at first, and later its code.
    uint32_t number;
    /// The cell's position in `ids` or, for a column with bags, in `entries`.
    uint32_t place;
  };

  /// One label's cells. Classes are parsed into `texts`, and a regression's labels into `values`.
  struct Labels {
    std::vector<std::string_view> texts;
    std::vector<float> values;
  };

  int64_t size() const { return std::ssize(lines); }
  /// How many rows were given a cell of this feature.
  int64_t rows_with(int64_t feature) const { return in_context[feature] != 0 ? 1 : size(); }
  /// For a key that does not have its code yet.
  Vocabulary::Query query(const Key& key) const {
    if (key.is_packed()) return {key.text, key.number, {}};
    const std::string_view whole = long_texts[key.text / 256 - 1];
    return {Vocabulary::pack(whole), key.number, whole};
  }
  /// For a key that does not have its code yet. The text may lie in the key.
  std::string_view text_of(const Key& key) const {
    if (!key.is_packed()) return long_texts[key.text / 256 - 1];
    return {reinterpret_cast<const char*>(&key.text), static_cast<size_t>(std::bit_width(key.text) + 7) / 8};
  }
  /// Parses `text` or `table` into the fields below, but does not give the keys their codes. An exception is kept in
  /// `error` instead of being thrown.
  void parse(const FileLayout& layout);
  /// In a log, a weight may be negative or missing.
  void add_weight(const Cell& cell, Task task);
  /// For the row that has just ended.
  void add_label(const FileLayout& layout, size_t label, std::string_view cell_text);
  /// Puts the keys' codes in their places.
  void place_codes(const detail::SchemaData& schema);
  /// Turns the parsed cells into rows of a schema that does not grow, and counts `unknown`. Every row gets the
  /// context's ids, but they are counted once.
  void encode(const Schema& schema);
  /// Sets `has_learnt[i]` to whether a model has trained `rows[i]`.
  using RowTest = std::function<void(std::span<const int64_t> rows, std::span<char> has_learnt)>;
  /// Any value has a hash or a key, so only the model can tell which it has seen. Call this after `encode` with such a
  /// schema. It counts the others as `unknown`, and moves an amount in an untrained outer bucket to the nearest trained
  /// one.
  void find_untrained(const Schema& schema, const RowTest& test);
  /// Gives every row the context's lists, numbers and vectors too. Call it last, and only if those are needed.
  void repeat_context(const Schema& schema);
  /// Copies the features of the encoded rows [first, end).
  void gather(const Schema& schema, int64_t first, int64_t end, Batch& batch) const;

  std::exception_ptr error;
  /// The CSV parser. It is kept because it owns the text of quoted cells.
  std::optional<CsvRows> csv;

  /// True if a row of LIBSVM or libffm has no label. In such a file, a row with no features would be a blank line.
  bool has_unlabelled_rows = false;
  /// For each column, then each cross, then each vector column: 1 if the context has it.
  std::vector<char> in_context;
  /// For LIBSVM or libffm: how many of the first entries are the context's.
  int64_t context_entries = 0;
  std::vector<int64_t> lines;
  std::vector<int32_t> ids;
  std::vector<BagEntry> entries;
  std::vector<int64_t> id_keys;
  std::vector<int64_t> entry_keys;
  /// See `SchemaData::column_of_origin`.
  std::vector<int32_t> entry_origins;
  /// How many entries of libffm are in a field that has no bags of its own.
  int64_t in_unseen_fields = 0;
  /// Where each row's entries end, counted from the block's first entry.
  std::vector<int64_t> entry_ends;
  /// By column. With a keyed schema, these are only a few of the texts, to serve as examples.
  std::vector<std::vector<Key>> keys;
  std::vector<std::string_view> long_texts;
  /// By label. There is always one at least, which stays empty if no label is read.
  std::vector<Labels> labels;
  std::vector<float> weights;
  std::vector<float> kept_numbers;
  /// By vector column.
  std::vector<std::vector<float>> vectors;
  std::vector<std::string_view> groups;
  /// One reader for each column, then one for each of `labels`, and one for the weight.
  std::vector<NumberReader> numbers;
  /// The texts of keys that are no part of `text`.
  std::forward_list<std::string> spare_texts;
  UnknownTally unknown;
  /// Working memory of a BlockBuilder and of `find_untrained`.
  std::vector<std::string_view> waiting_texts;
  std::vector<int64_t> tested_rows;
  std::vector<char> has_learnt;
  /// For the caller's use: a model's output for each row.
  std::vector<float> outputs;
};

/// Fills a block row by row. In each row, call `add_cell` or `add_number` once for each feature, in the schema's order,
/// and read each `vector_cell`. For LIBSVM or libffm, call `add_feature` for each feature. The block borrows the texts.
class BlockBuilder {
 public:
  /// Empties the block, except for its `text`.
  BlockBuilder(ParsedBlock& block, const detail::SchemaData& schema, const FileLayout* layout = nullptr);

  void begin_row(int64_t line) {
    line_ = line;
    first_ = block_.ids.size();
    block_.ids.resize(first_ + width_);
    if (schema_.is_keyed) block_.id_keys.resize(first_ + width_);
    if (kept_width_ > 0) block_.kept_numbers.resize(block_.kept_numbers.size() + kept_width_);
  }
  ValueRules rules_of(size_t column) const {
    return schema_.columns[column].rules(date_orders_.empty() ? DateOrder::UNKNOWN : date_orders_[column]);
  }
  void add_cell(size_t column, std::string_view text);
  /// Does what `add_cell` does, and is quicker: the cell of a column that `takes_any_text` waits for a few more rows,
  /// so that they can be added one column at a time. Use it for that column in every row, and end with `add_waiting`.
  void add_later(size_t column, std::string_view text) {
    block_.waiting_texts[column * kRowsAtOnce + waiting_rows_] = text;
    has_waiting_ = true;
  }
  void add_waiting();
  /// Does what `add_cell` does, for one column of the last few rows, and is quicker. The column must be one that
  /// `takes_any_text`.
  void add_cells(size_t column, std::span<const std::string_view> texts);
  /// The same for a companion whose amounts are known.
  void add_amounts(size_t column, std::span<const float> amounts);
  /// Does what `add_cell` does for a list, whose items are given apart.
  void add_items(size_t column, std::span<const std::string_view> items);
  /// Adds the value of a numeric column. NaN means a missing number.
  void add_number(size_t column, float number);
  /// `column` is a position in the schema's `vectors`.
  VectorCell vector_cell(size_t column) {
    return {block_.text, line_, schema_.vectors[column], block_.vectors[column]};
  }
  /// `field` is empty for LIBSVM.
  void add_feature(std::string_view field, std::string_view index, float value);
  void end_row();

 private:
  /// So many rows fit the cache.
  static constexpr size_t kRowsAtOnce = 28;

  void add_entry(size_t column, std::string_view text, float weight, int32_t origin);
  void add_key(std::vector<ParsedBlock::Key>& keys, std::string_view text, size_t place);
  /// `place` is the first cell's position in `ids`.
  void place_amounts(size_t column, std::span<const std::string_view> texts, size_t place);
  void place_values(size_t column, std::span<const std::string_view> texts, size_t place);
  /// Keeps a number of the row that is so many before the current one.
  void keep_number(size_t column, size_t rows_back, float number);
  [[noreturn]] void refuse(size_t column, size_t rows_back, std::string_view text, const UnclearValue& error) const;
  void add_item(size_t column, std::string_view item);
  void add_words(size_t column, std::string_view text);
  /// Weights the entries from `first` on, which are one list.
  void end_list(size_t column, size_t first);
  /// Refuses the row that is ending, if its parallel lists differ in length.
  void check_parallel_lists() const;

  ParsedBlock& block_;
  const detail::SchemaData& schema_;
  const KeyLayout key_layout_ = schema_.key_layout();
  std::span<const DateOrder> date_orders_;
  /// If numbers are kept: how many a row has, and each column's place among them.
  size_t kept_width_ = 0;
  std::vector<size_t> kept_places_;
  int64_t singles_;
  int64_t width_;
  bool has_bags_ = schema_.has_bags();
  bool has_parallel_lists_ =
      std::ranges::any_of(schema_.columns, [](const ColumnFeature& one) { return one.along.has_value(); });
  /// The items of the list of numbers that is being read.
  std::vector<long double> listed_;
  std::optional<bool> lists_dates_;
  int64_t line_ = 0;
  size_t first_ = 0;
  bool has_waiting_ = false;
  size_t waiting_rows_ = 0;
};

/// Gives `builder` the rows of `block.table`.
void parse_table(ParsedBlock& block, const FileLayout& layout, BlockBuilder& builder);

}  // namespace lacuna::io
