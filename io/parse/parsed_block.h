// Some rows on their way to rows of the embedding table: one block of a source, or one request to a Predictor.
#pragma once

#include <bit>
#include <exception>
#include <forward_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/parse/bags.h"
#include "io/parse/source.h"
#include "io/text/cell_values.h"
#include "io/text/csv.h"

namespace lacuna::io {

/// What to read besides the features.
struct Extras {
  /// The label and the weight, as far as the schema has them. Without this, an empty row may be refused.
  bool labels = false;
  /// The numeric columns' own numbers.
  bool numbers = false;
  /// The name of a column whose texts are read as groups, or empty for none. In LIBSVM and libffm it can only be "qid".
  std::string group{};
  /// True to note the columns that the schema does not have.
  bool notes_other_columns = false;
};

/// The positions of the schema's columns in one file.
struct FileLayout {
  /// `csv_head` is empty for a text file of LIBSVM or libffm.
  FileLayout(const detail::SchemaData& of, std::optional<CsvHead> csv_head, Extras wanted);

  char delimiter() const { return head ? head->letter() : '\0'; }
  bool is_table() const { return head && head->is_table; }
  /// The name of the column that one of `ParsedBlock::numbers` reads.
  const std::string& name_of_numbers(size_t reader) const;

  const detail::SchemaData& schema;
  std::optional<CsvHead> head;
  Extras extras;
  std::vector<size_t> columns{};
  /// The labels that are read, and if there is a head their positions.
  std::vector<LabelColumn> labels{};
  std::vector<size_t> label_positions{};
  std::optional<size_t> weight{};
  std::optional<size_t> group{};
  /// All those positions, in ascending order.
  std::vector<size_t> used_positions{};

 private:
  void find_named_columns();
  void find_sparse_columns();
};

/// What a schema says of the top of its files.
CsvHints hints_of(const detail::SchemaData& schema, bool has_labels);

/// A ParsedBlock keeps its memory from one block of text to the next.
///
/// A cell of `ids` or `entries` goes through three forms:
/// 1. A code, from parsing. The code is a float's bits for a number, and comes from a Key for a text.
/// 2. The value's number within its feature.
/// 3. A row of the table.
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
  void add_weight(const Cell& cell);
  /// For the row that has just ended.
  void add_label(const FileLayout& layout, size_t label, std::string_view cell_text);
  /// Puts the keys' codes in their places.
  void place_codes(const detail::SchemaData& schema);
  /// Turns the parsed cells into rows of a schema that does not grow, and counts `unseen`.
  void encode(const Schema& schema);
  /// Copies the ids and bags of the encoded rows [first, end).
  void gather(const Schema& schema, int64_t first, int64_t end, Batch& batch) const;

  std::exception_ptr error;
  /// The CSV parser. It is kept because it owns the text of quoted cells.
  std::optional<CsvRows> csv;

  /// True if a row of LIBSVM or libffm has no label. In such a file, a row with no features would be a blank line.
  bool has_unlabelled_rows = false;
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
  /// By column.
  std::vector<std::vector<Key>> keys;
  std::vector<std::string_view> long_texts;
  /// By label. There is always one at least, which stays empty if no label is read.
  std::vector<Labels> labels;
  std::vector<float> weights;
  std::vector<float> kept_numbers;
  std::vector<std::string_view> groups;
  /// One reader for each column, then one for each of `labels`, and one for the weight.
  std::vector<NumberReader> numbers;
  /// The texts of keys that are no part of `text`.
  std::forward_list<std::string> spare_texts;
  /// For each column, how many of its values have no row.
  std::vector<int64_t> unseen;
  /// For the caller's use: a model's output for each row.
  std::vector<float> outputs;
};

/// Fills a block row by row. In each row, call `add_cell` or `add_number` once for each feature, in the schema's order;
/// for LIBSVM or libffm, call `add_feature` for each feature. The block borrows the texts.
class BlockBuilder {
 public:
  /// Empties the block, except for its `text`.
  BlockBuilder(ParsedBlock& block, const detail::SchemaData& schema, bool keeps_numbers = false);

  void begin_row(int64_t line) {
    line_ = line;
    first_ = block_.ids.size();
    block_.ids.resize(first_ + width_);
    if (schema_.is_keyed) block_.id_keys.resize(first_ + width_);
  }
  void add_cell(size_t column, std::string_view text);
  /// Does what `add_cell` does, for one column of the last few rows, and is quicker. The column must be one that
  /// `takes_any_text`.
  void add_cells(size_t column, std::span<const std::string_view> texts);
  /// The same for a companion whose amounts are known.
  void add_amounts(size_t column, std::span<const float> amounts);
  /// Does what `add_cell` does for a list, whose items are given apart. Empty items are left out.
  void add_items(size_t column, std::span<const std::string_view> items);
  /// Adds the value of a numeric column. NaN means a missing number.
  void add_number(size_t column, float number);
  /// `field` is empty for LIBSVM.
  void add_feature(std::string_view field, std::string_view index, float value);
  void end_row();

 private:
  void add_entry(size_t column, std::string_view text, float weight, int32_t origin);
  void add_key(std::vector<ParsedBlock::Key>& keys, std::string_view text, size_t place);
  void add_categories(size_t column, std::string_view text);
  void add_item(size_t column, std::string_view item);
  /// Weights the entries from `first` on, which are one list.
  void end_list(size_t first);

  ParsedBlock& block_;
  const detail::SchemaData& schema_;
  const KeyLayout key_layout_ = schema_.key_layout();
  bool keeps_numbers_;
  int64_t singles_;
  int64_t width_;
  int64_t line_ = 0;
  size_t first_ = 0;
};

/// Gives `builder` the rows of `block.table`.
void parse_table(ParsedBlock& block, const FileLayout& layout, BlockBuilder& builder);

}  // namespace lacuna::io
