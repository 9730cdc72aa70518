#include "io/parse/parsed_block.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <set>

#include "io/text/sparse_text.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

/// The text without its first and last letters, if those are one of the pairs.
std::string_view inside(std::string_view text, std::initializer_list<std::string_view> pairs) {
  const auto encloses = [&](std::string_view pair) {
    return text.size() > 1 && text.front() == pair[0] && text.back() == pair[1];
  };
  return std::ranges::any_of(pairs, encloses) ? text.substr(1, text.size() - 2) : text;
}

void parse_csv(ParsedBlock& block, const FileLayout& layout, BlockBuilder& builder) {
  // Columns that cannot fail wait for a few rows, and are then added one column at a time. So many fit the cache.
  constexpr size_t kRowsAtOnce = 28;
  std::vector<size_t> waiting, at_once;
  for (size_t column = 0; column < layout.columns.size(); ++column)
    (layout.schema.columns[column].takes_any_text() ? waiting : at_once).push_back(column);
  std::vector<std::string_view> texts(waiting.size() * kRowsAtOnce);
  size_t waiting_rows = 0;
  const auto add_waiting = [&] {
    for (size_t i = 0; i < waiting.size(); ++i)
      builder.add_cells(waiting[i], std::span(texts).subspan(i * kRowsAtOnce, waiting_rows));
    waiting_rows = 0;
  };

  CsvRows& rows = block.csv.emplace(block.text, layout.head->delimiter, &*layout.head);
  while (rows.next()) {
    const std::vector<std::string_view>& cells = rows.cells();
    builder.begin_row(rows.line());
    for (size_t i = 0; i < waiting.size(); ++i)
      texts[i * kRowsAtOnce + waiting_rows] = cells[layout.columns[waiting[i]]];
    if (++waiting_rows == kRowsAtOnce) add_waiting();
    for (const size_t column : at_once) builder.add_cell(column, cells[layout.columns[column]]);
    if (layout.weight) block.add_weight({block.text, rows.line(), layout.schema.weight, cells[*layout.weight]});
    if (layout.group) block.groups.push_back(cells[*layout.group]);
    builder.end_row();
    for (size_t i = 0; i < layout.labels.size(); ++i) block.add_label(layout, i, cells[layout.label_positions[i]]);
  }
  add_waiting();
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

BlockBuilder::BlockBuilder(ParsedBlock& block, const detail::SchemaData& schema, bool keeps_numbers)
    : block_(block),
      schema_(schema),
      keeps_numbers_(keeps_numbers),
      singles_(schema.single_columns()),
      width_(singles_ + std::ssize(schema.crosses)) {
  const auto clear = [](auto&... parts) { (parts.clear(), ...); };
  clear(block.lines, block.ids, block.entries, block.entry_origins, block.entry_ends, block.weights, block.kept_numbers,
        block.groups, block.long_texts, block.spare_texts, block.id_keys, block.entry_keys);
  block.keys.resize(schema.columns.size());
  std::ranges::for_each(block.keys, clear);
  block.labels.resize(1 + schema.more_labels.size());
  for (ParsedBlock::Labels& cells : block.labels) clear(cells.texts, cells.values);
  block.numbers.resize(schema.columns.size() + block.labels.size() + 1);
  std::ranges::for_each(block.numbers, clear);
  block.has_unlabelled_rows = false;
  block.in_unseen_fields = 0;
  block.error = nullptr;
}

void BlockBuilder::add_cell(size_t column, std::string_view text) {
  constexpr std::string_view kAdvice =
      ", but the column is numeric; correct the cell, or train with this column in {.categorical}";
  const ColumnFeature& feature = schema_.columns[column];
  if (feature.takes_any_text()) {
    add_cells(column, {&text, 1});
  } else if (feature.encoding == Encoding::BUCKETS) {
    add_number(column, block_.numbers[column].read({block_.text, line_, feature.name, text}, kAdvice));
  } else {
    add_categories(column, text);
  }
}

[[gnu::flatten]] void BlockBuilder::add_cells(size_t column, std::span<const std::string_view> texts) {
  const ColumnFeature& feature = schema_.columns[column];
  const size_t width = width_, first = first_ + width + column - texts.size() * width;
  int32_t* const ids = block_.ids.data();
  if (feature.is_companion()) {
    for (size_t i = 0; i < texts.size(); ++i)
      ids[first + i * width] = std::bit_cast<int32_t>(feature.amount_in(texts[i]));
    return;
  }
  std::vector<ParsedBlock::Key>& keys = block_.keys[column];
  const int64_t owner = schema_.owner_of(static_cast<int64_t>(column));
  for (size_t i = 0; i < texts.size(); ++i) {
    if (feature.is_id() && texts[i].empty()) {
      ids[first + i * width] = kUnseen;
    } else if (schema_.is_keyed) {
      block_.id_keys[first + i * width] =
          key_layout_.key_of_text(owner, feature.spelling(texts[i], block_.spare_texts));
    } else {
      add_key(keys, feature.spelling(texts[i], block_.spare_texts), first + i * width);
    }
  }
}

void BlockBuilder::add_amounts(size_t column, std::span<const float> amounts) {
  const size_t width = width_, first = first_ + width + column - amounts.size() * width;
  for (size_t i = 0; i < amounts.size(); ++i) block_.ids[first + i * width] = std::bit_cast<int32_t>(amounts[i]);
}

void BlockBuilder::add_items(size_t column, std::span<const std::string_view> items) {
  const size_t first = block_.entries.size();
  for (const std::string_view item : items) add_item(column, item);
  end_list(first);
}

void BlockBuilder::add_number(size_t column, float number) {
  block_.ids[first_ + column] = std::bit_cast<int32_t>(number);
  if (keeps_numbers_) block_.kept_numbers.push_back(number);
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
  if (schema_.is_keyed) {
    block_.entry_keys.push_back(key_layout_.key_of_text(schema_.owner_of(static_cast<int64_t>(column)), text));
  } else {
    add_key(block_.keys[column], text, block_.entries.size());
  }
  block_.entries.push_back({0, weight});
  block_.entry_origins.push_back(origin);
}

void BlockBuilder::end_row() {
  block_.lines.push_back(line_);
  if (schema_.columns.back().is_bag()) block_.entry_ends.push_back(std::ssize(block_.entries));
}

inline void BlockBuilder::add_key(std::vector<ParsedBlock::Key>& keys, std::string_view text, size_t place) {
  ParsedBlock::Key key{Vocabulary::pack(text), Vocabulary::hash(text), static_cast<uint32_t>(place)};
  if (key.text == Vocabulary::kNotPacked || !key.is_packed()) {
    block_.long_texts.push_back(text);
    key.text = 256 * block_.long_texts.size();
  }
  keys.emplace_back() = key;
}

void BlockBuilder::add_categories(size_t column, std::string_view text) {
  const ColumnFeature& feature = schema_.columns[column];
  const bool may_be_enclosed = feature.reading == Reading::LIST;
  const char separator = may_be_enclosed ? feature.separator : schema_.multi_separator;
  if (may_be_enclosed) text = inside(text, {"[]", "{}"});
  const size_t first = block_.entries.size();
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.size(), text.find(separator, begin));
    std::string_view category = trim(text.substr(begin, end - begin));
    if (may_be_enclosed) category = inside(category, {"''", "\"\""});
    add_item(column, category);
    begin = end + 1;
  }
  end_list(first);
}

void BlockBuilder::add_item(size_t column, std::string_view item) {
  if (item.empty()) return;
  add_entry(column, schema_.columns[column].spelling(item, block_.spare_texts), 0,
            static_cast<int32_t>(column - singles_));
}

void BlockBuilder::end_list(size_t first) {
  const std::span added = std::span(block_.entries).subspan(first);
  for (auto& entry : added) entry.weight = 1 / static_cast<float>(added.size());
}

FileLayout::FileLayout(const detail::SchemaData& of, std::optional<CsvHead> csv_head, Extras wanted)
    : schema(of), head(std::move(csv_head)), extras(std::move(wanted)) {
  if (extras.labels) labels = schema.labels();
  if (!head && !extras.group.empty() && extras.group != "qid")
    throw Error(fmt::format("rows of LIBSVM or libffm can be grouped only by qid, not by {}", quote(extras.group)));
  if (!head && extras.labels && !schema.weight.empty())
    throw Error(
        fmt::format("the model needs the weight column {}, which a LIBSVM file cannot have", quote(schema.weight)));
  if (!head) return;
  schema.format == Format::CSV ? find_named_columns() : find_sparse_columns();
  std::set<size_t> used(label_positions.begin(), label_positions.end());
  for (const std::optional<size_t>& position : {weight, group}) {
    if (position) used.insert(*position);
  }
  for (const size_t position : used) head->require_values(position);
  used.insert(columns.begin(), columns.end());
  used_positions.assign(used.begin(), used.end());
}

const std::string& FileLayout::name_of_numbers(size_t reader) const {
  if (reader < schema.columns.size()) return schema.columns[reader].name;
  reader -= schema.columns.size();
  return reader < labels.size() ? labels[reader].name : schema.weight;
}

void FileLayout::find_sparse_columns() {
  if (schema.format == Format::LIBFFM) head->fail("the model needs the fields of libffm, which a table does not have");
  if (!extras.group.empty()) group = head->column(extras.group);
  if (extras.labels && !schema.weight.empty()) weight = head->column(schema.weight);
  std::vector<std::string> others;
  for (size_t i = 0; i < head->names.size(); ++i) {
    if (head->shape(i) == CellShape::SPARSE) {
      columns.push_back(i);
    } else if (i != weight && i != group && !labels.empty()) {
      label_positions.push_back(i);
      others.push_back(head->names[i]);
    }
  }
  if (columns.size() != 1)
    head->fail(fmt::format("a sparse matrix is one column of type map<integer, number>, but the table has {}",
                           columns.size()));
  if (others.size() != labels.size())
    head->fail(fmt::format("beside the sparse matrix{}, there must be one column, the label; the table has {}",
                           weight ? " and the weight" : "", others.empty() ? "none" : quote_list(others)));
  if (!labels.empty()) labels[0].name = others[0];
}

void FileLayout::find_named_columns() {
  // The columns that a file to predict on may lack.
  std::set<std::string> optional;
  for (const LabelColumn& label : extras.labels ? std::vector<LabelColumn>() : schema.labels())
    optional.insert(label.name);
  if (const int64_t width = std::ssize(head->names); !head->has_header && width != schema.unnamed_columns) {
    if (width + std::ssize(optional) != schema.unnamed_columns)
      head->fail(fmt::format("the row has {}, but the training file's had {}", counted(width, "cell"),
                             schema.unnamed_columns));
    // It lacks the labels, so the columns after those have moved up.
    head->positions.clear();
    for (int64_t i = 0, name = 1; i < width; ++i, ++name) {
      while (optional.contains(std::to_string(name))) ++name;
      head->positions[head->names[i] = std::to_string(name)] = i;
    }
  }
  const auto is_optional = [&](const std::string& name) { return optional.contains(name); };
  if (head->pads_rows && head->widest_top_row < schema.unnamed_columns &&
      !std::ranges::is_partitioned(head->names, std::not_fn(is_optional)))
    head->fail(
        "none of the first rows has all the training file's cells, so they may lack the label, or only their last "
        "cells; write them in full, with any label");
  std::set<size_t> taken;
  const auto take = [&](const std::string& name) {
    const size_t position = head->column(name, false);
    if (!taken.insert(position).second)
      head->fail(fmt::format("one column cannot stand for both {} and a column that differs from it in letter case",
                             quote(name)));
    return position;
  };
  for (const LabelColumn& label : labels) label_positions.push_back(take(label.name));
  if (extras.labels && !schema.weight.empty()) weight = take(schema.weight);
  for (const ColumnFeature& column : schema.columns) {
    columns.push_back(column.is_companion() ? head->column(column.name) : take(column.name));
    head->require_values(columns.back(), column.is_bag());
  }
  if (!extras.group.empty()) group = head->column(extras.group, false);
}

CsvHints hints_of(const detail::SchemaData& schema, bool has_labels) {
  CsvHints hints{.delimiter = schema.delimiter,
                 .pads_rows = schema.pads_rows,
                 .columns = schema.unnamed_columns,
                 .labels = 1 + std::ssize(schema.more_labels)};
  if (schema.unnamed_columns == 0)
    hints.anchor = has_labels && has_label(schema.task) ? schema.label : schema.columns[0].name;
  hints.needed_names = std::ranges::count_if(schema.columns, std::not_fn(&ColumnFeature::is_companion));
  return hints;
}

void ParsedBlock::parse(const FileLayout& layout) {
  BlockBuilder builder(*this, layout.schema, layout.extras.numbers);
  try {
    if (layout.is_table()) return parse_table(*this, layout, builder);
    layout.head ? parse_csv(*this, layout, builder) : parse_sparse(*this, layout, builder);
  } catch (...) {
    error = std::current_exception();
  }
}

void ParsedBlock::add_weight(const Cell& cell) {
  const float weight = numbers.back().read(cell, ", as a weight must be");
  if (!(weight >= 0) || std::isinf(weight)) cell.fail("is not a weight, which is a finite number from 0 up");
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
