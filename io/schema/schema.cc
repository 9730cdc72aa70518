#include "io/schema/schema.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <set>

#include "io/text/text.h"
#include "io/text/words.h"

namespace lacuna {

int64_t detail::SchemaData::single_columns() const {
  return std::ranges::partition_point(columns, std::not_fn(&io::ColumnFeature::is_bag)) - columns.begin();
}

std::optional<int32_t> detail::SchemaData::companion_of(const std::string& name) const {
  const auto found = std::ranges::find_if(
      columns, [&](const io::ColumnFeature& column) { return column.is_companion() && column.name == name; });
  return found != columns.end() ? std::optional<int32_t>(found - columns.begin()) : std::nullopt;
}

std::vector<int64_t> detail::SchemaData::ranged_slots() const {
  std::vector<int64_t> slots;
  for (int64_t slot = 0; slot < std::ssize(columns); ++slot) {
    if (columns[slot].buckets.range) slots.push_back(slot);
  }
  return slots;
}

void detail::SchemaData::set_keys_of_pairs(std::span<int64_t> keys) const {
  const io::KeyLayout layout = key_layout();
  const int64_t singles = single_columns(), width = ids_per_example();
  for (int64_t row = 0; row < std::ssize(keys); row += width) {
    for (int64_t cross = 0; cross < std::ssize(crosses); ++cross) {
      const auto [first, second] = crosses[cross].columns;
      keys[row + singles + cross] =
          layout.key_of_pair(std::ssize(columns) + cross, keys[row + first], keys[row + second]);
    }
  }
}

std::string detail::SchemaData::example_of(int64_t column) const {
  const io::Vocabulary& values = columns[owner_of(column)].values;
  if (values.size() == 0) return columns[column].example;
  return std::string(values[values[0].empty() && values.size() > 1 ? 1 : 0]);
}

int64_t detail::SchemaData::separate_bag_count() const {
  if (!has_separate_bags) return 0;
  return uses_fields() ? std::ssize(columns[0].fields) : std::ssize(columns) - single_columns();
}

std::string detail::SchemaData::separate_bag_name(int64_t bag) const {
  return uses_fields() ? std::to_string(columns[0].fields[bag]) : columns[single_columns() + bag].name;
}

std::vector<io::LabelColumn> detail::SchemaData::labels() const {
  if (!io::has_label(task)) return {};
  std::vector<io::LabelColumn> all{{.name = label, .task = task, .classes = classes, .may_be_missing = false}};
  all.insert(all.end(), more_labels.begin(), more_labels.end());
  return all;
}

std::vector<int64_t> detail::SchemaData::first_rows() const {
  std::vector<int64_t> firsts{0};
  for (const io::ColumnFeature& column : columns) firsts.push_back(firsts.back() + column.size());
  for (const io::CrossFeature& cross : crosses) firsts.push_back(firsts.back() + cross.pairs.size());
  if (hash_rows > 0) {
    std::ranges::fill(firsts, 0);
    firsts.back() = hash_rows;
  }
  for (int64_t feature = 0; is_keyed && feature < std::ssize(firsts); ++feature)
    firsts[feature] = key_layout().key(feature, 0);
  return firsts;
}

namespace io {
namespace {

std::string describe_column(const ColumnFeature& column, const detail::SchemaData& schema) {
  const bool is_hashed = schema.hash_rows > 0 || schema.is_keyed;
  const std::string hashed = schema.is_keyed ? "keyed" : "hashed";
  if (const std::optional<int32_t> companion = column.is_ordered() ? schema.companion_of(column.name) : std::nullopt) {
    const std::string values = counted(column.size(), column.min_count > 1 ? "common value" : "value");
    std::string cycles;
    for (const ColumnFeature& other : schema.columns)
      cycles += other.is_cyclic() && other.name == column.name ? fmt::format(", the {}", other.role()) : "";
    return fmt::format("{:12} {}{} and {}", column.holds_dates() ? "times" : "ordered",
                       is_hashed ? hashed + " values" : values, cycles,
                       counted(std::ssize(schema.columns[*companion].buckets.edges) + 1, "bucket"));
  }
  if (column.encoding == Encoding::BUCKETS) {
    const bool may_be_ids =
        column.buckets.edges.size() > 1 &&
        std::ranges::all_of(column.buckets.edges, [](double edge) { return edge == std::floor(edge); });
    return fmt::format("numeric      {}{}{}", counted(std::ssize(column.buckets.edges) + 1, "bucket"),
                       column.buckets.has_missing_row ? " and one for missing" : "",
                       may_be_ids ? " (if these are ids, use {.categorical})" : "");
  }
  if (column.holds_words())
    return fmt::format("text         {} words and pairs", is_hashed ? hashed : std::to_string(column.size()));
  if (column.lists_numbers())
    return fmt::format("multi-valued {}", column.reading == Reading::AGE_LIST ? "times" : "numbers");
  constexpr int64_t kManyValues = 20;
  const char* const kind = column.encoding == Encoding::MULTI    ? "multi-valued"
                           : column.encoding == Encoding::SPARSE ? "sparse"
                           : column.is_id()                      ? "ids"
                                                                 : "categorical";
  if (column.owner && schema.columns[*column.owner].name != column.name)
    return fmt::format("{:12} the values of {}", kind, quote(schema.columns[*column.owner].name));
  return fmt::format(
      "{:12} {}{}{}", kind,
      is_hashed ? hashed : counted(column.size(), column.min_count > 1 ? "common value" : "value"),
      column.fields.empty() ? "" : " in " + counted(std::ssize(column.fields), "field"),
      column.reading == Reading::WHOLE_NUMBER && (is_hashed || column.min_count > 1 || column.size() > kManyValues)
          ? " (whole numbers: if they are amounts, use {.numeric})"
          : "");
}

/// "a*b". If either part has a star of its own, the stars and backslashes of both are escaped, so that no two pairs
/// give one text.
std::string crossed(const std::string& first, const std::string& second) {
  if ((first + second).find('*') == std::string::npos) return first + '*' + second;
  const auto escaped = [](std::string_view part) {
    std::string text;
    for (const char letter : part)
      text += letter == '*' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
    return text;
  };
  return escaped(first) + '*' + escaped(second);
}

std::string describe_label(const LabelColumn& label) {
  if (label.task == Task::REGRESSION) return "a number";
  if (label.task == Task::MULTICLASS)
    return fmt::format("one of {} classes: {}", label.classes.all.size(), quote_list(label.classes.all));
  return fmt::format("{} is positive, {} negative", quote(label.classes.positive), quote(label.classes.negative));
}

float plain_amount_in(const ColumnFeature& column, std::string_view text) {
  if (is_missing(text)) return std::numeric_limits<float>::quiet_NaN();
  // With no file around it, a comma could be a decimal mark or separate thousands.
  const std::optional<double> number = text.find(',') == std::string_view::npos ? to_number(text) : std::nullopt;
  if (!number)
    throw Error(fmt::format("{} is not a plain number such as -1234.5, but column {} is numeric", quote(text),
                            quote(column.name)));
  return to_float(*number);
}

int64_t row_of_bucket(const detail::SchemaData& schema, std::span<const int64_t> firsts, int64_t column, float amount) {
  const int32_t bucket = schema.columns[column].buckets.of(amount);
  return schema.is_keyed ? schema.key_layout().key_of_bucket(column, bucket) : schema.row_of(firsts, column, bucket);
}

}  // namespace

float ColumnFeature::amount_at(double seconds) const {
  constexpr double kHour = 3'600, kDay = 24 * kHour, kFirstWeekday = 3;
  if (!is_cyclic()) return to_float(seconds);
  const bool is_hour = part == TimePart::HOUR;
  const double count = is_hour ? std::floor(seconds / kHour) : std::floor(seconds / kDay) + kFirstWeekday;
  const double period = is_hour ? 24 : 7;
  return static_cast<float>(count - period * std::floor(count / period));
}

std::string ColumnFeature::key(int32_t number) const {
  return encoding == Encoding::BUCKETS ? buckets.describe(number).value() : std::string(values[number]);
}

Schema::Schema(std::shared_ptr<const detail::SchemaData> data)
    : data_(std::move(data)), first_rows_(data_->first_rows()) {}

Task Schema::task() const { return data_->task; }
const std::string& Schema::positive_label() const { return data_->classes.positive; }
const std::vector<std::string>& Schema::classes() const { return data_->classes.all; }
const std::string& Schema::weight() const { return data_->weight; }
const std::string& Schema::label() const { return data_->label; }
const std::vector<VectorColumn>& Schema::vectors() const { return data_->vectors; }
bool Schema::is_hashed() const { return data_->hash_rows > 0; }
bool Schema::is_keyed() const { return data_->is_keyed; }

std::vector<Schema::Label> Schema::more_labels() const {
  std::vector<Label> all;
  all.reserve(data_->more_labels.size());
  for (const LabelColumn& one : data_->more_labels)
    all.push_back({one.name, one.task, one.classes.positive, one.classes.all});
  return all;
}

std::vector<std::string> Schema::separate_bags() const {
  std::vector<std::string> names(data_->separate_bag_count());
  for (int64_t bag = 0; bag < std::ssize(names); ++bag) names[bag] = data_->separate_bag_name(bag);
  return names;
}

bool are_serial_numbers(const Vocabulary& texts) {
  constexpr double kFewest = 200;
  double count = 0, lowest = HUGE_VAL, highest = -HUGE_VAL;
  for (int32_t i = 0; i < texts.size(); ++i) {
    const std::optional<int64_t> number = parse<int64_t>(texts[i]);
    if (!number) continue;
    ++count;
    lowest = std::min(lowest, static_cast<double>(*number));
    highest = std::max(highest, static_cast<double>(*number));
  }
  return count >= kFewest && 2 * count > highest - lowest;
}

std::vector<Schema::Column> Schema::columns() const {
  // In the order of Encoding.
  constexpr std::array kKinds{ColumnKind::CATEGORICAL, ColumnKind::NUMERIC, ColumnKind::MULTI, ColumnKind::SPARSE};
  std::vector<Column> all;
  std::set<std::string_view> with_buckets;
  for (const ColumnFeature& column : data_->columns) {
    if (column.is_companion()) with_buckets.insert(column.name);
  }
  for (int64_t i = 0; i < std::ssize(data_->columns); ++i) {
    const ColumnFeature& column = data_->columns[i];
    if (column.is_companion()) continue;
    const int64_t owner = data_->owner_of(i);
    all.push_back({column.name,
                   with_buckets.contains(column.name) ? ColumnKind::ORDERED
                   : column.holds_words()             ? ColumnKind::TEXT
                                                      : kKinds[static_cast<size_t>(column.encoding)],
                   first_rows_[owner], is_hashed() ? 0 : first_rows_[owner + 1] - first_rows_[owner]});
  }
  for (const VectorColumn& column : vectors()) all.push_back({column.name, ColumnKind::VECTOR, 0, 0});
  return all;
}

int64_t Schema::table_rows() const { return is_keyed() ? 0 : first_rows_.back(); }
int64_t Schema::ids_per_example() const { return data_->ids_per_example(); }
int64_t Schema::numbers_per_example() const {
  return std::ranges::count_if(data_->columns, &ColumnFeature::keeps_number);
}

std::vector<std::string> Schema::number_columns() const {
  std::vector<std::string> names;
  for (const ColumnFeature& column : data_->columns) {
    if (column.keeps_number()) names.push_back(column.name);
  }
  return names;
}

bool Schema::has_bags() const { return data_->has_bags(); }

Schema::Key Schema::key(int64_t row) const {
  if (row < 0 || row >= first_rows_.back())
    throw Error(fmt::format("row {} is outside the schema's {}", row, counted(first_rows_.back(), "row")));
  if (data_->hash_rows > 0) return {"hashed", std::to_string(row)};
  const size_t feature = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
  const auto number = static_cast<int32_t>(row - first_rows_[feature]);
  const std::vector<ColumnFeature>& columns = data_->columns;
  // A column may itself be called "a*b" or "a:bucket".
  const auto unlike_any_column = [&](std::string name) {
    while (std::ranges::count(columns, name, &ColumnFeature::name) > 0) name += '*';
    return name;
  };
  const auto as_key = [&] { return fmt::format("#{:016x}", row); };
  if (feature < columns.size()) {
    const ColumnFeature& column = columns[feature];
    const bool is_known =
        !is_keyed() || (column.encoding == Encoding::BUCKETS && column.buckets.describe(row - first_rows_[feature]));
    return {column.is_companion() ? unlike_any_column(fmt::format("{}:{}", column.name, column.role())) : column.name,
            is_known ? column.key(number) : as_key()};
  }
  const CrossFeature& cross = data_->crosses[feature - columns.size()];
  const auto& [first, second] = cross.columns;
  const std::string name = unlike_any_column(crossed(columns[first].name, columns[second].name));
  if (is_keyed()) return {name, as_key()};
  ValuePair pair{};
  std::memcpy(&pair, cross.pairs.arrays().bytes.data() + number * sizeof pair, sizeof pair);
  return {name,
          crossed(columns[data_->owner_of(first)].key(pair.first), columns[data_->owner_of(second)].key(pair.second))};
}

int64_t Schema::row(std::string_view column, std::string_view value) const {
  const std::vector<ColumnFeature>& columns = data_->columns;
  const auto feature = std::ranges::find(columns, column, &ColumnFeature::name);
  if (feature == columns.end()) {
    if (std::ranges::count(vectors(), column, &VectorColumn::name) > 0)
      throw Error(fmt::format("column {} holds vectors, which have no table rows", quote(column)));
    std::vector<std::string> names(columns.size());
    std::ranges::transform(columns, names.begin(), &ColumnFeature::name);
    throw Error(fmt::format("the schema has no column {}; it has {}", quote(column), quote_list(names)));
  }
  const int64_t owner = data_->owner_of(feature - columns.begin());
  if (feature->encoding == Encoding::BUCKETS)
    return row_of_bucket(*data_, first_rows_, owner, plain_amount_in(*feature, trim(value)));
  std::forward_list<std::string> spare;
  std::string_view text = trim(value);
  try {
    if (feature->holds_words()) {
      text = spare.emplace_front(words_of(text));
    } else if (feature->encoding != Encoding::SPARSE) {
      text = feature->value_in(text, feature->rules(), spare);
    }
  } catch (const UnclearValue& error) {
    throw Error(fmt::format("column {}: {} {}", quote(column), quote(value), error.what()));
  }
  if (text.empty() && feature->holds_ids()) return kUnseen;
  if (is_keyed()) return data_->key_layout().key_of_text(owner, text);
  int32_t number = is_hashed() ? hashed_number(Vocabulary::hash(text)) : columns[owner].values.find(text);
  if (number == kUnseen && !feature->is_canonical) number = first_recipe::find_other_spelling(*feature, text, false);
  return data_->row_of(first_rows_, owner, number);
}

float Schema::scale(int64_t row) const {
  const int32_t number = is_keyed() ? hashed_number(static_cast<uint32_t>(row)) : static_cast<int32_t>(row);
  return is_hashed() || !data_->is_scaled() ? 1 : data_->columns[0].scales.factor(number);
}

int64_t Schema::bucket_row(std::string_view column, std::string_view value) const {
  const std::optional<int32_t> position = data_->companion_of(std::string(column));
  if (!position) throw Error(fmt::format("the schema has no ordered column {}", quote(column)));
  const ColumnFeature& companion = data_->columns[*position];
  return row_of_bucket(*data_, first_rows_, *position, companion.amount_in(trim(value), companion.rules()));
}

std::string Schema::describe() const {
  std::vector<std::pair<std::string, std::string>> lines;
  for (const LabelColumn& one : data_->labels())
    lines.emplace_back(one.name.empty() ? "" : quote(one.name), "label        " + describe_label(one));
  if (!data_->weight.empty()) lines.emplace_back(quote(data_->weight), "weight");
  constexpr size_t kMostShown = 200;
  size_t count = 0;
  for (const ColumnFeature& column : data_->columns) {
    if (!column.is_companion() && ++count <= kMostShown)
      lines.emplace_back(quote(column.name), describe_column(column, *data_));
  }
  for (const VectorColumn& column : vectors()) {
    if (++count <= kMostShown)
      lines.emplace_back(quote(column.name), "vector       " + counted(column.width, "number"));
  }
  size_t width = 0;
  for (const auto& line : lines) width = std::max(width, line.first.size());
  std::string text;
  for (const auto& [name, kind] : lines) text += fmt::format("  {:{}}  {}\n", name, width, kind);
  if (count > kMostShown) text += fmt::format("  and {} more\n", count - kMostShown);
  if (!data_->crosses.empty())
    text += fmt::format("  and {} of columns\n", counted(std::ssize(data_->crosses), "pair"));
  return text;
}

}  // namespace io
}  // namespace lacuna
