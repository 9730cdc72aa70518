#include "io/parse/file_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "io/parse/column_guess.h"
#include "io/text/text.h"

namespace lacuna::io {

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
  used.insert(vectors.begin(), vectors.end());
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
    const size_t position = head->column(name);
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
  for (const VectorColumn& column : schema.vectors) {
    vectors.push_back(take(column.name));
    head->require_values(vectors.back(), true);
  }
  if (!extras.group.empty()) group = head->column(extras.group);
}

CsvHints hints_of(const detail::SchemaData& schema, bool has_labels) {
  CsvHints hints{.delimiter = schema.delimiter,
                 .pads_rows = schema.pads_rows,
                 .columns = schema.unnamed_columns,
                 .labels = 1 + std::ssize(schema.more_labels),
                 .has_options = false};
  if (schema.unnamed_columns == 0)
    hints.anchor = has_labels && has_label(schema.task) ? schema.label : schema.first_feature();
  hints.needed_names =
      std::ranges::count_if(schema.columns, std::not_fn(&ColumnFeature::is_companion)) + std::ssize(schema.vectors);
  return hints;
}

void FileLayout::find_date_orders(Source& source) {
  std::vector<size_t> dated;
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    if (schema.is_canonical() && schema.columns[i].holds_dates()) dated.push_back(columns[i]);
  }
  if (dated.empty()) return;
  const RawBlock top = source.peek(delimiter());
  const FirstCells cells(*head, top, dated, FirstCells::BadRows::SKIPPED);
  for (const size_t position : columns) date_orders.push_back(cells.of(position).date_order());
}

FileLayout layout_for(Source& source, const detail::SchemaData& schema, const Extras& extras) {
  std::optional<CsvHead> head;
  if (schema.format == Format::CSV || source.table) head = source.read_head(hints_of(schema, extras.labels));
  FileLayout layout(schema, std::move(head), extras);
  layout.find_date_orders(source);
  return layout;
}

}  // namespace lacuna::io
