// What a Schema holds. A feature is a column, or a cross of two columns. Each feature numbers its own values from 0.
// All features have their rows in one table, one feature after another: first the columns, then the crosses.
#pragma once

#include <lacuna/io/dataset.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <forward_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/random.h"
#include "io/schema/buckets.h"
#include "io/schema/canonical.h"
#include "io/schema/first_recipe.h"
#include "io/schema/labels.h"
#include "io/schema/scaling.h"
#include "io/schema/vocabulary.h"

namespace lacuna::io {

inline constexpr int64_t kMaxCrossedColumns = 128;
inline constexpr int64_t kMaxFields = 128;
/// The most floats that the vector columns of one row may have together.
inline constexpr int64_t kMaxVectorFloats = 16'384;
inline constexpr int64_t kMaxTableRows = (int64_t{1} << 31) - 1;

enum class Encoding {
  VOCABULARY,
  BUCKETS,
  /// Any number of categories, each weighted by one over their number.
  MULTI,
  /// The indices and values of LIBSVM or libffm.
  SPARSE
};

/// What a column's cells are known to hold.
enum class Reading {
  EXACT,
  /// A VOCABULARY has one row for all missing values. BUCKETS take any other text as missing.
  WHOLE_NUMBER,
  /// These three are in the order of DateOrder.
  DATE,
  DAY_FIRST_DATE,
  MONTH_FIRST_DATE,
  /// For MULTI: the list may be in brackets, and its items in quotes.
  LIST,
  /// For SPARSE: large values are scaled down.
  SCALED,
  /// For a VOCABULARY of ids, or a shared one: an empty cell has no row.
  ID,
  /// For MULTI: the cell is a sentence, whose items are its words and their pairs.
  WORDS,
  /// For MULTI: like LIST, for the items of a ParallelList. Its entries have no ids.
  NUMBER_LIST,
  AGE_LIST
};

/// What a feature takes of a time, in UTC. Monday is weekday 0.
enum class TimePart { WHOLE, DAY, WEEKDAY, HOUR };

/// An ordered column is several features with one name: a VOCABULARY and, after all the other single-valued columns,
/// its companions. Those are its BUCKETS and, for a time, a bucket for each weekday and hour. It has no companion if
/// its numbers turn out to be ids.
struct ColumnFeature {
  bool is_numeric() const { return encoding == Encoding::BUCKETS && reading == Reading::EXACT; }
  bool is_ordered() const { return encoding == Encoding::VOCABULARY && reading != Reading::EXACT && !is_id(); }
  bool is_id() const { return reading == Reading::ID; }
  bool lists_numbers() const { return reading >= Reading::NUMBER_LIST; }
  bool has_separator() const { return reading == Reading::LIST || lists_numbers(); }
  /// True for a list of ids too.
  bool holds_ids() const { return is_id() || owner; }
  bool is_companion() const { return encoding == Encoding::BUCKETS && reading != Reading::EXACT; }
  bool holds_dates() const { return reading >= Reading::DATE && reading <= Reading::MONTH_FIRST_DATE; }
  bool is_cyclic() const { return part >= TimePart::WEEKDAY; }
  /// What tells a companion from the other features of its column.
  std::string_view role() const { return part == TimePart::HOUR ? "hour" : is_cyclic() ? "weekday" : "bucket"; }
  bool holds_words() const { return reading == Reading::WORDS; }
  /// True if `Batch::numbers` has the column.
  bool keeps_number() const {
    return is_numeric() || keeps_time ||
           (is_canonical && encoding == Encoding::VOCABULARY && reading == Reading::WHOLE_NUMBER);
  }
  DateOrder date_order() const {
    return holds_dates() ? static_cast<DateOrder>(static_cast<int>(reading) - static_cast<int>(Reading::DATE))
                         : DateOrder::UNKNOWN;
  }
  /// A file may show that its own dates have another order.
  ValueRules rules(DateOrder order_in_file = DateOrder::UNKNOWN) const {
    using enum ValueRules::Holds;
    return {holds_ids()                        ? IDS
            : reading == Reading::WHOLE_NUMBER ? NUMBERS
            : holds_dates()                    ? DATES
                                               : ANYTHING,
            keeps_decimals, order_in_file != DateOrder::UNKNOWN ? order_in_file : date_order()};
  }
  /// The text by which a vocabulary, a hash or a key knows a cell. A text that is no part of the input is kept in
  /// `spare`. Throws UnclearValue.
  std::string_view value_in(std::string_view text, const ValueRules& with,
                            std::forward_list<std::string>& spare) const {
    if (!is_canonical) return first_recipe::value_in(*this, text, spare);
    return part == TimePart::DAY ? day_of(canonical(text, with, spare)) : canonical(text, with, spare);
  }
  /// For an ordered column, the amount that a cell stands for, or NaN.
  float amount_in(std::string_view text, const ValueRules& with) const {
    if (text.empty()) return std::numeric_limits<float>::quiet_NaN();
    if (const std::optional<int32_t> whole = holds_dates() ? std::nullopt : short_count(text))
      return static_cast<float>(*whole);
    if (is_cyclic()) return amount_at(seconds_of(text, with));
    return is_canonical ? amount_of(text, with) : first_recipe::amount_in(*this, text);
  }
  /// The same for a time that is given in seconds.
  float amount_at(double seconds) const;
  /// True for a single-valued column in which a cell need not be a number.
  bool takes_any_text() const { return encoding == Encoding::VOCABULARY || is_companion(); }
  bool is_bag() const { return encoding == Encoding::MULTI || encoding == Encoding::SPARSE; }
  /// The number of table rows that the column has, unless the schema is hashed.
  int64_t size() const { return encoding == Encoding::BUCKETS ? buckets.size() : values.size(); }
  /// The field's position in `fields`, or kUnseen.
  int32_t position_of_field(int32_t field) const {
    const auto found = std::ranges::lower_bound(fields, field);
    return static_cast<int32_t>(found != fields.end() && *found == field ? found - fields.begin() : kUnseen);
  }
  /// The value that one of the feature's numbers stands for.
  std::string key(int32_t number) const;

  std::string name{};
  Encoding encoding = Encoding::VOCABULARY;
  Vocabulary values{};
  Buckets buckets{};
  Reading reading = Reading::EXACT;
  TimePart part = TimePart::WHOLE;
  /// See `SchemaOptions::keep_times`.
  bool keeps_time = false;
  /// Above 1 for an ordered column of amounts. A rarer value then has only its bucket. If the column holds ids, this
  /// takes the place of the schema's `min_count`.
  int64_t min_count = 1;
  /// If it `has_separator`, what stands between its items.
  char separator = '|';
  ValueScales scales{};
  /// If the column shares a vocabulary, the position of the first column of its group. Only that column has `values`.
  std::optional<int32_t> owner{};
  /// For a ParallelList, the position among the columns with bags of the list that it goes along.
  std::optional<int32_t> along{};
  /// The fields of libffm that have separate bags, in ascending order.
  std::vector<int32_t> fields{};
  /// See `ValueRules`.
  bool keeps_decimals = false;
  /// One of the first values, for messages. A hashed or keyed schema keeps no other.
  std::string example{};
  /// False in a schema of the first recipe.
  bool is_canonical = true;

  /// In a schema of the first recipe, finds the values of a VOCABULARY of dates by their instants. This is not saved.
  struct Instants {
    Vocabulary keys{};
    /// For each key, its number in `values`.
    std::vector<int32_t> numbers{};
  };
  Instants instants{};
};

/// In a hashed schema, this takes the place of a text's number in a vocabulary.
inline int32_t hashed_number(uint32_t text_hash) { return static_cast<int32_t>(text_hash >> 1); }

/// True if hundreds of the texts are whole numbers that fill most of their range, as ids that were counted up do.
bool are_serial_numbers(const Vocabulary& texts);

/// The numbers that two columns have for their values in one row.
struct ValuePair {
  bool is_seen() const { return first != kUnseen && second != kUnseen; }
  /// The pair's bytes, as a text for a Vocabulary. The view borrows the pair.
  std::string_view key() const { return {reinterpret_cast<const char*>(this), sizeof(ValuePair)}; }

  int32_t first;
  int32_t second;
};

/// How a keyed schema makes keys. The high bits of a key hold its feature's position, so each feature has a range of
/// keys. The other bits hold the low bits of a text's hash, or a bucket's number. No key is negative.
class KeyLayout {
 public:
  explicit KeyLayout(size_t features) : low_bits_(63 - static_cast<int>(std::bit_width(features | 1))) {}

  int64_t keys_per_feature() const { return int64_t{1} << low_bits_; }
  int64_t key(int64_t feature, uint64_t value) const {
    return feature << low_bits_ | static_cast<int64_t>(value & (keys_per_feature() - 1));
  }
  int64_t key_of_text(int64_t feature, std::string_view text) const {
    return key(feature, Vocabulary::wide_hash(text));
  }
  int64_t key_of_bucket(int64_t feature, int32_t bucket) const {
    return bucket == kUnseen ? kUnseen : key(feature, bucket);
  }
  int64_t key_of_pair(int64_t feature, int64_t first, int64_t second) const {
    return first == kUnseen || second == kUnseen ? kUnseen : key(feature, detail::mix(detail::mix(first) + second));
  }

 private:
  int low_bits_;
};

struct CrossFeature {
  /// Positions in `columns`.
  std::array<int32_t, 2> columns{};
  /// The key of each ValuePair that occurred. Each pair has a row in the table.
  Vocabulary pairs{};
};

}  // namespace lacuna::io

namespace lacuna::detail {

struct SchemaData {
  /// How many columns are single-valued. They come before the others.
  int64_t single_columns() const;
  int64_t ids_per_example() const { return single_columns() + std::ssize(crosses); }
  /// The position of an ordered column's buckets, if it has any.
  std::optional<int32_t> companion_of(const std::string& name) const;
  /// The position of the feature whose values and table rows this feature uses, which is usually itself.
  int64_t owner_of(int64_t feature) const {
    return feature < std::ssize(columns) ? columns[feature].owner.value_or(feature) : feature;
  }
  bool is_canonical() const { return columns.empty() || columns[0].is_canonical; }
  bool has_bags() const { return !columns.empty() && columns.back().is_bag(); }
  /// True if the only column is SPARSE, and has scales.
  bool is_scaled() const { return format != io::Format::CSV && columns[0].reading == io::Reading::SCALED; }
  const std::string& first_feature() const { return columns.empty() ? vectors[0].name : columns[0].name; }
  /// A value that training had in the column, or an empty text.
  std::string example_of(int64_t column) const;
  /// How often a value of the column must occur to get a row.
  int64_t min_count_of(const io::ColumnFeature& column) const {
    return column.holds_ids() ? column.min_count : std::max(min_count, column.min_count);
  }
  /// An entry of a bag has an origin. In delimited text, that is its column's position among the columns with bags. In
  /// libffm, it is the entry's field. `singles` is `single_columns()`.
  int64_t column_of_origin(int64_t singles, int32_t origin) const {
    return format == io::Format::CSV ? singles + origin : 0;
  }
  /// True if the entries' fields are read.
  bool uses_fields() const { return has_separate_bags && format == io::Format::LIBFFM; }
  int64_t separate_bag_count() const;
  std::string separate_bag_name(int64_t bag) const;
  /// The first label and then `more_labels`. Empty if the task has no label.
  std::vector<io::LabelColumn> labels() const;
  /// The first row of each column, then of each cross, and last the table's end. For a hashed schema, only that end is
  /// set. For a keyed schema, these are keys.
  std::vector<int64_t> first_rows() const;
  io::KeyLayout key_layout() const { return io::KeyLayout(columns.size() + crosses.size()); }
  /// The columns whose buckets follow a stream.
  std::vector<int64_t> ranged_slots() const;
  /// Completes the keys of some rows, whose single-valued columns have theirs.
  void set_keys_of_pairs(std::span<int64_t> keys) const;
  /// `row_of` for one feature, as a function of the number. A loop over a column is quicker with it.
  auto rows_of(std::span<const int64_t> firsts, int64_t feature) const {
    const int64_t owner = owner_of(feature);
    return [owner, first = firsts[owner], hashed = hash_rows](int32_t number) {
      if (number == io::kUnseen) return int32_t{io::kUnseen};
      if (hashed == 0) return static_cast<int32_t>(first + number);
      return static_cast<int32_t>(mix(static_cast<uint64_t>(owner) << 32 | static_cast<uint32_t>(number)) % hashed);
    };
  }
  /// The table's row for the value that a feature has given this number. `firsts` is `first_rows()`.
  int32_t row_of(std::span<const int64_t> firsts, int64_t feature, int32_t number) const {
    return rows_of(firsts, feature)(number);
  }

  io::Format format = io::Format::CSV;
  /// For a file with no header, its number of columns; otherwise 0.
  int64_t unnamed_columns = 0;
  /// The delimiter of the first file, unless it is one that is always tried.
  std::string delimiter{};
  bool pads_rows = false;
  char multi_separator = '|';
  std::string label{};
  std::string weight{};
  io::Task task = io::Task::BINARY;
  io::Classes classes{};
  int64_t min_count = 1;
  /// The number of table rows in a hashed schema. Otherwise 0.
  int64_t hash_rows = 0;
  /// The features that have table rows. There may be none if there are `vectors`.
  std::vector<io::ColumnFeature> columns{};
  std::vector<io::CrossFeature> crosses{};
  std::vector<io::LabelColumn> more_labels{};
  bool has_separate_bags = false;
  /// True if values have keys, and no numbers or rows.
  bool is_keyed = false;
  /// True if the user has listed the classes, so that there can be no others.
  bool has_listed_classes = false;
  /// True if every batch has `numbers`.
  bool keeps_numbers = false;
  std::vector<io::VectorColumn> vectors{};
};

struct DatasetAccess {
  static io::Schema schema(std::shared_ptr<const SchemaData> data) { return io::Schema(std::move(data)); }
  static const std::shared_ptr<const SchemaData>& data(const io::Schema& schema) { return schema.data_; }
  static std::span<const int64_t> first_rows(const io::Schema& schema) { return schema.first_rows_; }
  static io::Dataset dataset(std::shared_ptr<const StoredRows> rows) { return io::Dataset(std::move(rows)); }
  static const StoredRows& rows(const io::Dataset& dataset) { return *dataset.rows_; }
};

}  // namespace lacuna::detail
