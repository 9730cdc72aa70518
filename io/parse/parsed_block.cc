#include "io/parse/parsed_block.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "io/text/dates.h"
#include "io/text/lists.h"
#include "io/text/sparse_text.h"
#include "io/text/text.h"
#include "io/text/words.h"

namespace lacuna::io {
namespace {

/// How many texts of a column a keyed block keeps.
constexpr size_t kExamples = 8;

/// NaN for a missing item.
long double listed_number(const Cell& item, Reading reading) {
  if (is_missing(item.text)) return NAN;
  // A comma could be a decimal mark, or part the items.
  const std::optional<double> number =
      item.text.find(',') == std::string_view::npos ? to_number(item.text) : std::nullopt;
  if (number && std::abs(*number) < std::numeric_limits<float>::max() / 2)
    return parse<long double>(item.text).value_or(*number);
  if (reading != Reading::AGE_LIST)
    item.fail("is not a finite number such as -0.25, as each item of this list must be");
  const DateText date(item.text);
  const std::optional<int64_t> seconds = date.seconds(DateOrder::UNKNOWN);
  if (!seconds || date.form == DateText::Form::TIME || date.form == DateText::Form::NUMERIC || date.has_short_year)
    item.fail("is neither a number nor a date with its year first, as each item of this list must be");
  return static_cast<long double>(*seconds) + static_cast<long double>(date.nanoseconds) / 1e9L;
}

void parse_csv(ParsedBlock& block, const FileLayout& layout, BlockBuilder& builder) {
  // The columns whose cells can wait come first.
  std::vector<size_t> columns(layout.columns.size());
  size_t waiting = 0;
  for (size_t column = 0; column < columns.size(); ++column) {
    if (layout.schema.columns[column].takes_any_text()) columns[waiting++] = column;
  }
  for (size_t column = 0, next = waiting; next < columns.size(); ++column) {
    if (!layout.schema.columns[column].takes_any_text()) columns[next++] = column;
  }

  CsvRows& rows = block.csv.emplace(block.text, layout.head->delimiter, &*layout.head);
  while (rows.next()) {
    const std::vector<std::string_view>& cells = rows.cells();
    builder.begin_row(rows.line());
    for (const size_t column : std::span(columns).first(waiting))
      builder.add_later(column, cells[layout.columns[column]]);
    for (const size_t column : std::span(columns).subspan(waiting))
      builder.add_cell(column, cells[layout.columns[column]]);
    for (size_t i = 0; i < layout.vectors.size(); ++i) builder.vector_cell(i).read(cells[layout.vectors[i]]);
    if (layout.weight)
      block.add_weight({block.text, rows.line(), layout.schema.weight, cells[*layout.weight]}, layout.schema.task);
    if (layout.group) block.groups.push_back(cells[*layout.group]);
    builder.end_row();
    for (size_t i = 0; i < layout.labels.size(); ++i) block.add_label(layout, i, cells[layout.label_positions[i]]);
  }
  builder.add_waiting();
}

void parse_sparse(ParsedBlock& block, const FileLayout& layout, BlockBuilder& builder) {
  const Classes& classes = layout.schema.classes;
  for (SparseRows rows(block.text, layout.schema.format); rows.next();) {
    builder.begin_row(rows.line());
    for (const auto& [field, index, value] : rows.features()) builder.add_feature(field, index, value);
    const std::string_view label = rows.label();
    if (layout.labels.empty() && !label.empty() && !to_number(label) && !is_same_class(label, classes.positive) &&
        !is_same_class(label, classes.negative) && std::ranges::count(classes.all, label) == 0)
      block.text.fail(
          rows.line(),
          quote(label) + " is neither a label nor a feature; the model was trained on lines of index:value");
    block.has_unlabelled_rows = block.has_unlabelled_rows || label.empty();
    if (!layout.extras.group.empty()) block.groups.push_back(rows.query());
    builder.end_row();
    if (!layout.labels.empty()) block.add_label(layout, 0, label);
  }
}

}  // namespace

BlockBuilder::BlockBuilder(ParsedBlock& block, const detail::SchemaData& schema, const FileLayout* layout)
    : block_(block),
      schema_(schema),
      date_orders_(layout != nullptr ? std::span(layout->date_orders) : std::span<const DateOrder>()),
      singles_(schema.single_columns()),
      width_(singles_ + std::ssize(schema.crosses)) {
  const auto clear = [](auto&... parts) { (parts.clear(), ...); };
  clear(block.lines, block.ids, block.entries, block.entry_origins, block.entry_ends, block.weights, block.kept_numbers,
        block.groups, block.long_texts, block.spare_texts, block.id_keys, block.entry_keys);
  block.keys.resize(schema.columns.size());
  std::ranges::for_each(block.keys, clear);
  block.vectors.resize(schema.vectors.size());
  std::ranges::for_each(block.vectors, clear);
  block.labels.resize(1 + schema.more_labels.size());
  for (ParsedBlock::Labels& cells : block.labels) clear(cells.texts, cells.values);
  block.numbers.resize(schema.columns.size() + block.labels.size() + 1);
  std::ranges::for_each(block.numbers, clear);
  block.has_unlabelled_rows = false;
  block.in_unseen_fields = block.context_entries = 0;
  block.in_context.assign(schema.columns.size() + schema.crosses.size() + schema.vectors.size(), 0);
  block.waiting_texts.resize(singles_ * kRowsAtOnce);
  block.unknown.reset(schema.columns.size());
  block.error = nullptr;
  if (!schema.keeps_numbers && (layout == nullptr || !layout->extras.numbers)) return;
  for (const ColumnFeature& column : schema.columns) kept_places_.push_back(column.keeps_number() ? kept_width_++ : 0);
}

void BlockBuilder::add_cell(size_t column, std::string_view text) {
  constexpr std::string_view kAdvice =
      ", but the column is numeric; correct the cell, or train with this column in {.categorical}";
  const ColumnFeature& feature = schema_.columns[column];
  if (feature.takes_any_text()) {
    add_cells(column, {&text, 1});
  } else if (feature.encoding == Encoding::BUCKETS) {
    add_number(column, block_.numbers[column].read({block_.text, line_, feature.name, text}, kAdvice));
  } else if (feature.holds_words()) {
    add_words(column, text);
  } else {
    const size_t first = block_.entries.size();
    const bool may_be_enclosed = feature.has_separator();
    for_each_item(text, may_be_enclosed ? feature.separator : schema_.multi_separator, may_be_enclosed,
                  [&](std::string_view item) { add_item(column, item); });
    end_list(column, first);
  }
}

// The weights' squares add up to 1, so that a long text neither outweighs the other columns nor fades.
void BlockBuilder::add_words(size_t column, std::string_view text) {
  const size_t first = block_.entries.size();
  double squares = 0;
  for_each_word_and_pair(block_.spare_texts.emplace_front(words_of(text)), [&](std::string_view item, float weight) {
    add_entry(column, item, weight, static_cast<int32_t>(column - singles_));
    squares += weight * weight;
  });
  for (size_t i = first; i < block_.entries.size(); ++i)
    block_.entries[i].weight /= static_cast<float>(std::sqrt(squares));
}

[[gnu::flatten]] void BlockBuilder::add_waiting() {
  for (int64_t column = 0; waiting_rows_ > 0 && column < singles_; ++column) {
    if (schema_.columns[column].takes_any_text() && block_.in_context[column] == 0)
      add_cells(column, std::span(block_.waiting_texts).subspan(column * kRowsAtOnce, waiting_rows_));
  }
  waiting_rows_ = 0;
}

void BlockBuilder::add_cells(size_t column, std::span<const std::string_view> texts) {
  const ColumnFeature& feature = schema_.columns[column];
  const size_t first = first_ + width_ + column - texts.size() * width_;
  if (feature.is_companion()) return place_amounts(column, texts, first);
  for (size_t i = 0; kept_width_ > 0 && feature.keeps_number() && i < texts.size(); ++i)
    keep_number(column, texts.size() - 1 - i, feature.amount_in(texts[i], rules_of(column)));
  place_values(column, texts, first);
}

[[gnu::noinline]] void BlockBuilder::place_amounts(size_t column, std::span<const std::string_view> texts,
                                                   size_t place) {
  const ColumnFeature& feature = schema_.columns[column];
  const ValueRules rules = rules_of(column);
  for (const size_t width = width_; const std::string_view text : texts) {
    const float amount = feature.amount_in(text, rules);
    block_.ids[std::exchange(place, place + width)] = std::bit_cast<int32_t>(amount);
    if (std::isnan(amount) && !text.empty() && !feature.is_cyclic()) block_.unknown[column].add_unreadable(text);
  }
}

[[gnu::flatten]] void BlockBuilder::place_values(size_t column, std::span<const std::string_view> texts, size_t place) {
  const ColumnFeature& feature = schema_.columns[column];
  const ValueRules rules = rules_of(column);
  const bool is_id = feature.is_id(), is_keyed = schema_.is_keyed;
  std::vector<ParsedBlock::Key>& keys = block_.keys[column];
  const int64_t owner = schema_.owner_of(static_cast<int64_t>(column));
  auto text = texts.begin();
  try {
    for (const size_t width = width_; text != texts.end(); ++text, place += width) {
      const std::string_view value = feature.value_in(*text, rules, block_.spare_texts);
      if (is_id && value.empty()) {
        block_.ids[place] = kUnseen;
        continue;
      }
      if (is_keyed) block_.id_keys[place] = key_layout_.key_of_text(owner, value);
      if (!is_keyed || keys.size() < kExamples) add_key(keys, value, place);
    }
  } catch (const UnclearValue& error) {
    refuse(column, texts.end() - text - 1, *text, error);
  }
}

[[gnu::noinline]] void BlockBuilder::refuse(size_t column, size_t rows_back, std::string_view text,
                                            const UnclearValue& error) const {
  const size_t row = rows_back > 0 ? first_ / width_ - rows_back : 0;
  Cell{block_.text, rows_back > 0 ? block_.lines[row] : line_, schema_.columns[column].name, text}.fail(error.what());
}

void BlockBuilder::keep_number(size_t column, size_t rows_back, float number) {
  block_.kept_numbers[block_.kept_numbers.size() - (rows_back + 1) * kept_width_ + kept_places_[column]] = number;
}

void BlockBuilder::add_amounts(size_t column, std::span<const float> amounts) {
  const size_t width = width_, first = first_ + width + column - amounts.size() * width;
  for (size_t i = 0; i < amounts.size(); ++i) block_.ids[first + i * width] = std::bit_cast<int32_t>(amounts[i]);
}

void BlockBuilder::add_items(size_t column, std::span<const std::string_view> items) {
  const size_t first = block_.entries.size();
  for (const std::string_view item : items) add_item(column, item);
  end_list(column, first);
}

void BlockBuilder::add_number(size_t column, float number) {
  block_.ids[first_ + column] = std::bit_cast<int32_t>(number);
  if (kept_width_ > 0) keep_number(column, 0, number);
}

void BlockBuilder::add_feature(std::string_view field, std::string_view index, float value) {
  if (!schema_.uses_fields()) return add_entry(0, index, value, 0);
  const int32_t number = short_count(field).value_or(kUnseen);
  // A new schema has yet to choose its fields.
  if (const ColumnFeature& column = schema_.columns[0]; !column.fields.empty())
    block_.in_unseen_fields += column.position_of_field(number) == kUnseen ? 1 : 0;
  add_entry(0, index, value, number);
}

void BlockBuilder::add_entry(size_t column, std::string_view text, float weight, int32_t origin) {
  if (schema_.is_keyed)
    block_.entry_keys.push_back(key_layout_.key_of_text(schema_.owner_of(static_cast<int64_t>(column)), text));
  if (!schema_.is_keyed || block_.keys[column].size() < kExamples)
    add_key(block_.keys[column], text, block_.entries.size());
  block_.entries.push_back({0, weight});
  block_.entry_origins.push_back(origin);
}

void BlockBuilder::check_parallel_lists() const {
  const std::span origins = std::span(block_.entry_origins).subspan(block_.size() == 0 ? 0 : block_.entry_ends.back());
  for (int64_t column = singles_; column < std::ssize(schema_.columns); ++column) {
    const std::optional<int32_t> along = schema_.columns[column].along;
    if (!along) continue;
    const std::string &name = schema_.columns[column].name, &other = schema_.columns[singles_ + *along].name;
    if (block_.in_context[column] != block_.in_context[singles_ + *along])
      block_.text.fail(line_,
                       fmt::format("columns {} and {} are parallel lists, so give both or neither in the context",
                                   quote(other), quote(name)));
    const int64_t count = std::ranges::count(origins, column - singles_), wanted = std::ranges::count(origins, *along);
    if (count != wanted && count > 0)
      block_.text.fail(line_, fmt::format("column {} has {}, but it is parallel to column {}, which has {}",
                                          quote(name), counted(count, "item"), quote(other), wanted));
  }
}

void BlockBuilder::end_row() {
  if (has_parallel_lists_) check_parallel_lists();
  block_.lines.push_back(line_);
  if (has_bags_) block_.entry_ends.push_back(std::ssize(block_.entries));
  if (has_waiting_ && ++waiting_rows_ == kRowsAtOnce) add_waiting();
}

inline void BlockBuilder::add_key(std::vector<ParsedBlock::Key>& keys, std::string_view text, size_t place) {
  ParsedBlock::Key key{Vocabulary::pack(text), Vocabulary::hash(text), static_cast<uint32_t>(place)};
  if (key.text == Vocabulary::kNotPacked || !key.is_packed()) {
    block_.long_texts.push_back(text);
    key.text = 256 * block_.long_texts.size();
  }
  keys.emplace_back() = key;
}

void BlockBuilder::add_item(size_t column, std::string_view item) try {
  const auto origin = static_cast<int32_t>(column - singles_);
  const ColumnFeature& feature = schema_.columns[column];
  if (feature.lists_numbers()) {
    const Cell cell{block_.text, line_, feature.name, item};
    listed_.push_back(listed_number(cell, feature.reading));
    if (feature.reading == Reading::AGE_LIST && !std::isnan(listed_.back())) {
      const bool is_date = !to_number(item);
      if (std::exchange(lists_dates_, is_date).value_or(is_date) != is_date)
        cell.fail("mixes dates and numbers in one list");
    }
  }
  const std::string_view value =
      feature.lists_numbers() ? "" : feature.value_in(item, rules_of(column), block_.spare_texts);
  if (!value.empty()) return add_entry(column, value, 1, origin);
  // An empty item keeps its place, so that the lists of two columns stay aligned.
  if (!schema_.has_separate_bags || !schema_.is_canonical()) return;
  if (schema_.is_keyed) block_.entry_keys.push_back(kUnseen);
  block_.entries.push_back({kUnseen, 0});
  block_.entry_origins.push_back(origin);
} catch (const UnclearValue& error) {
  refuse(column, 0, item, error);
}

void BlockBuilder::end_list(size_t column, size_t first) {
  const std::span added = std::span(block_.entries).subspan(first);
  if (const ColumnFeature& feature = schema_.columns[column]; feature.lists_numbers()) {
    // A float would round a time since 1970 to two minutes, so the ages are taken first.
    long double latest = NAN;
    for (const long double number : listed_) latest = std::fmax(latest, number);
    for (size_t i = 0; i < added.size(); ++i) {
      const long double number = feature.reading == Reading::AGE_LIST ? latest - listed_[i] : listed_[i];
      added[i].weight = std::isnan(number) ? 0 : static_cast<float>(number);
    }
    lists_dates_.reset();
    return listed_.clear();
  }
  const int64_t items = std::ranges::count(added, 1, &BagEntry::weight);
  for (auto& entry : added) entry.weight /= static_cast<float>(std::max<int64_t>(1, items));
}

void ParsedBlock::parse(const FileLayout& layout) {
  BlockBuilder builder(*this, layout.schema, &layout);
  try {
    if (layout.is_table()) return parse_table(*this, layout, builder);
    layout.head ? parse_csv(*this, layout, builder) : parse_sparse(*this, layout, builder);
  } catch (...) {
    error = std::current_exception();
  }
}

void ParsedBlock::add_weight(const Cell& cell, Task task) {
  const float weight = numbers.back().read(cell, ", as a weight must be");
  if ((!(weight >= 0) && task != Task::RANKING) || std::isinf(weight))
    cell.fail("is not a weight, which is a finite number from 0 up");
  weights.push_back(weight);
}

void ParsedBlock::add_label(const FileLayout& layout, size_t label, std::string_view cell_text) {
  const LabelColumn& column = layout.labels[label];
  if (column.task != Task::REGRESSION) return labels[label].texts.push_back(cell_text);
  const Cell cell{text, lines.back(), column.name, cell_text};
  const float value =
      numbers[layout.schema.columns.size() + label].read(cell, ", as the label of a regression must be");
  if (std::isinf(value) || (std::isnan(value) && !column.may_be_missing))
    cell.fail("is not a label; every row needs a finite number");
  labels[label].values.push_back(value);
}

void ParsedBlock::place_codes(const detail::SchemaData& schema) {
  for (size_t column = 0; column < keys.size(); ++column) {
    const bool is_bag = schema.columns[column].is_bag();
    for (const Key& key : keys[column])
      (is_bag ? entries[key.place].id : ids[key.place]) = static_cast<int32_t>(key.number);
  }
}

}  // namespace lacuna::io
