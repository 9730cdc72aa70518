#include "io/features/keyed_schema.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/features/block_pipeline.h"
#include "io/features/fitting.h"

namespace lacuna::io {
namespace {

/// Sets the schema's classes, and the block's labels.
void fit_classes(ParsedBlock& block, const SchemaOptions& options, SchemaPlan& plan) {
  detail::SchemaData& schema = *plan.schema;
  std::vector<LabelTexts> texts = label_texts_for(schema, {.labels = true});
  number_labels(block, texts);
  if (block.size() == 0) throw Error(block.text.path + ": there are no rows");
  if (schema.task == Task::REGRESSION) return;
  // Clicks may be so rare that the first rows have none. The usual classes are then still known.
  const std::string_view first = block.labels[0].texts[0];
  const bool lacks_usual_class = schema.task == Task::BINARY && texts[0].size() == 1 &&
                                 is_same_class(options.positive.value_or("1"), "1") &&
                                 (is_same_class(first, "0") || is_same_class(first, "-1") || is_same_class(first, "1"));
  if (!lacks_usual_class) schema.classes = texts[0].find_classes(options.positive);
  LabelTexts::translate(block.labels[0].values, texts[0].values(schema.classes));
  texts[0].note(block.text.path, plan.notes);
}

void fit_keyed_scales(const ParsedBlock& block, ColumnFeature& column) {
  ScaleFitter fitter;
  for (const ParsedBlock::Key& key : block.keys[0])
    fitter.add(hashed_number(key.number), block.entries[key.place].weight);
  column.scales.append(fitter.finish(nullptr));
}

}  // namespace

int64_t fit_keyed_schema(SchemaPlan& plan, RawBlock sample, const SchemaOptions& options) {
  detail::SchemaData& schema = *plan.schema;
  const FileLayout layout(schema, plan.head, {.labels = true});
  ParsedBlock block;
  static_cast<RawBlock&>(block) = std::move(sample);
  block.parse(layout);
  fit_classes(block, options, plan);
  if (schema.columns[0].reading == Reading::SCALED) fit_keyed_scales(block, schema.columns[0]);

  // These rows borrow the block's memory, so they need no temporary file.
  detail::StoredRows rows;
  rows.count = rows.held.count = block.size();
  rows.width = schema.ids_per_example();
  rows.ids.values = block.ids;
  rows.entry_origins.values = block.entry_origins;
  rows.labels.values = block.labels[0].values;
  Codes codes{.values = std::vector<CountedValues>(schema.columns.size()), .merged = {}};
  for (size_t column = 0; column < schema.columns.size(); ++column) {
    for (const ParsedBlock::Key& key : block.keys[column]) codes.values[column].texts.add(block.query(key));
  }
  if (schema.uses_fields()) fit_fields(rows, schema, block.text.path, nullptr);
  fit_columns(rows, codes, schema, nullptr);
  plan.notes.insert(plan.notes.end(), rows.notes.begin(), rows.notes.end());

  // A value that is rare so far may become common, and a number may be missing only later.
  for (ColumnFeature& column : schema.columns) {
    column.min_count = 1;
    column.has_missing_row = column.encoding == Encoding::BUCKETS;
    if (column.is_numeric() && column.edges.empty()) {
      plan.notes.push_back(
          fmt::format("column {} does not vary in the first {}, so the model will not tell its numbers apart; start "
                      "with rows in which it varies, or make it categorical",
                      quote(column.name), counted(block.size(), "row")));
    }
  }
  schema.is_keyed = true;
  return block.size();
}

}  // namespace lacuna::io
