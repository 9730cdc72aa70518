#include "io/features/parsed_block.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "io/text/sparse_text.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

class BlockParser {
 public:
  BlockParser(ParsedBlock& block, const FileLayout& layout)
      : block_(block), layout_(layout), schema_(layout.schema), width_(schema_.ids_per_example()) {}

  void parse_csv() {
    CsvRows& rows = block_.csv.emplace(block_.text, layout_.delimiter(), &*layout_.head);
    while (rows.next()) {
      const size_t first = block_.ids.size();
      block_.ids.resize(first + width_);
      for (size_t column = 0; column < layout_.columns.size(); ++column) {
        const ColumnFeature& feature = schema_.columns[column];
        const std::string_view text = rows.cells()[layout_.columns[column]];
        if (feature.encoding == Encoding::VOCABULARY) {
          add_key(column, text, first + column);
        } else if (feature.encoding == Encoding::BUCKETS) {
          constexpr std::string_view kAdvice =
              ", but the column is numeric; correct the cell, or train with this column in --categorical";
          block_.ids[first + column] = std::bit_cast<int32_t>(
              block_.numbers[column].read({block_.text, rows.line(), feature.name, text}, kAdvice));
        } else {
          add_categories(column, text);
        }
      }
      if (layout_.weight) add_weight({block_.text, rows.line(), schema_.weight, rows.cells()[*layout_.weight]});
      end_row(rows.line(), layout_.has_labels ? rows.cells()[layout_.label] : "");
    }
  }

  void parse_sparse() {
    for (SparseRows rows(block_.text, schema_.format); rows.next();) {
      for (const auto& [index, value] : rows.features()) add_entry(0, index, value);
      const std::string_view label = rows.label();
      if (!layout_.has_labels && !label.empty() && !to_number(label) &&
          !is_same_class(label, schema_.classes.positive) && !is_same_class(label, schema_.classes.negative))
        block_.text.fail(
            rows.line(),
            quote(label) + " is neither a label nor a feature; the model was trained on lines of index:value");
      block_.has_unlabelled_rows = block_.has_unlabelled_rows || label.empty();
      end_row(rows.line(), label);
    }
  }

 private:
  void add_key(size_t column, std::string_view text, size_t place) {
    block_.keys[column].push_back({text, Vocabulary::hash(text), static_cast<uint32_t>(place)});
  }

  void add_entry(size_t column, std::string_view text, float weight) {
    add_key(column, text, block_.entries.size());
    block_.entries.push_back({0, weight});
    block_.entry_columns.push_back(static_cast<int32_t>(column));
  }

  void add_categories(size_t column, std::string_view text) {
    const size_t first = block_.entries.size();
    for (size_t begin = 0; begin < text.size();) {
      const size_t end = std::min(text.size(), text.find(schema_.multi_separator, begin));
      if (const std::string_view category = trim(text.substr(begin, end - begin)); !category.empty())
        add_entry(column, category, 0);
      begin = end + 1;
    }
    const std::span added = std::span(block_.entries).subspan(first);
    for (auto& entry : added) entry.weight = 1 / static_cast<float>(added.size());
  }

  void add_weight(const Cell& cell) {
    const float weight = block_.numbers.back().read(cell, ", as a weight must be");
    if (!(weight >= 0) || std::isinf(weight)) cell.fail("is not a weight, which is a finite number from 0 up");
    block_.weights.push_back(weight);
  }

  void end_row(int64_t line, std::string_view label) {
    block_.lines.push_back(line);
    if (schema_.columns.back().is_bag()) block_.entry_ends.push_back(std::ssize(block_.entries));
    if (!layout_.has_labels) return;
    if (schema_.task == Task::BINARY) return block_.label_texts.push_back(label);
    const Cell cell{block_.text, line, schema_.label, label};
    block_.labels.push_back(
        block_.numbers[schema_.columns.size()].read(cell, ", as the label of a regression must be"));
    if (!std::isfinite(block_.labels.back())) cell.fail("is not a label; every row needs a finite number");
  }

  ParsedBlock& block_;
  const FileLayout& layout_;
  const detail::SchemaData& schema_;
  int64_t width_;
};

}  // namespace

FileLayout::FileLayout(const detail::SchemaData& of, std::optional<CsvHead> csv_head, bool with_labels)
    : schema(of), head(std::move(csv_head)), has_labels(with_labels) {
  if (!head) return;
  if (const int64_t width = std::ssize(head->names); !head->has_header && width != schema.unnamed_columns) {
    if (has_labels || width + 1 != schema.unnamed_columns)
      head->fail(fmt::format("the row has {}, but the training file's had {}", counted(width, "cell"),
                             schema.unnamed_columns));
    // It lacks the label, so the columns after that have moved up.
    head->positions.clear();
    for (int64_t i = 0, name = 1; i < width; ++i, ++name) {
      name += std::to_string(name) == schema.label ? 1 : 0;
      head->positions[head->names[i] = std::to_string(name)] = i;
    }
  }
  std::set<size_t> taken;
  const auto take = [&](const std::string& name) {
    const size_t position = head->column(name);
    if (!taken.insert(position).second)
      head->fail(fmt::format("one column cannot stand for both {} and a column that differs from it in letter case",
                             quote(name)));
    return position;
  };
  if (has_labels) label = take(schema.label);
  if (has_labels && !schema.weight.empty()) weight = take(schema.weight);
  for (const ColumnFeature& column : schema.columns) columns.push_back(take(column.name));
}

void ParsedBlock::parse(const FileLayout& layout) {
  const auto clear = [](auto&... vectors) { (vectors.clear(), ...); };
  clear(lines, ids, entries, entry_columns, entry_ends, label_texts, labels, weights);
  keys.resize(layout.schema.columns.size());
  std::ranges::for_each(keys, clear);
  numbers.assign(keys.size() + 2, {});
  has_unlabelled_rows = false;
  try {
    BlockParser parser(*this, layout);
    layout.head ? parser.parse_csv() : parser.parse_sparse();
  } catch (...) {
    error = std::current_exception();
  }
}

void ParsedBlock::place_codes(const detail::SchemaData& schema) {
  for (size_t column = 0; column < keys.size(); ++column) {
    const bool is_bag = schema.columns[column].is_bag();
    for (const Key& key : keys[column])
      (is_bag ? entries[key.place].id : ids[key.place]) = static_cast<int32_t>(key.number);
  }
}

}  // namespace lacuna::io
