#include "io/rows/keyed_schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "io/parse/block_pipeline.h"
#include "io/parse/row_sieve.h"
#include "io/rows/fitting.h"

namespace lacuna::io {
namespace {

/// The magnitude above which one of these numbers is an error, such as 1e25 among prices. A scale must not depend on
/// it.
float largest_sound(std::span<const float> numbers) {
  constexpr float kGap = 1'000, kLargestAmongFew = 1e12;
  constexpr size_t kFew = 20;
  std::vector<float> sizes(numbers.size());
  std::ranges::transform(numbers, sizes.begin(), [](float number) { return std::abs(number); });
  std::ranges::sort(sizes);
  const size_t nonzero = sizes.end() - std::ranges::upper_bound(sizes, 0.0F);
  if (nonzero < kFew) return std::max(kLargestAmongFew, sizes.size() < 2 ? 0 : kGap * sizes[(sizes.size() - 1) / 2]);
  // Up to a tenth of them may lie beyond a gap.
  size_t last = sizes.size() - 1 - nonzero / 10;
  while (last + 1 < sizes.size() && sizes[last + 1] <= kGap * sizes[last]) ++last;
  return kGap * sizes[last];
}

/// Parses the block, without the rows that are malformed or that stand out from the others.
void parse_good_rows(const FileLayout& layout, const SchemaOptions& options, ParsedBlock& block) {
  const auto lacks_label = [&] { return std::ranges::count(block.labels[0].texts, "") > 0; };
  block.parse(layout);
  if (RowSieve sieve(layout, {}); lacks_label() || !sieve.passes(block)) sieve.sift(block);
  const std::vector<std::string_view>& labels = block.labels[0].texts;
  std::set<std::string, std::less<>> classes(labels.begin(), labels.end());
  std::set<std::string> strays;
  if (layout.schema.has_listed_classes) {
    for (const std::string& label : classes) {
      if (!names_class(label, layout.schema.classes)) strays.insert(label);
    }
  } else if (layout.schema.task == Task::BINARY) {
    strays = stray_labels(labels, options.positive);
  }
  for (const std::string& stray : strays) classes.erase(stray);
  RowSieve sieve(layout, {largest_sound(block.labels[0].values), largest_sound(block.weights)},
                 [&](const Cell& cell, bool /*may_be_new*/) {
                   if (!classes.contains(cell.text)) cell.fail("is no class");
                 });
  if (!strays.empty() || !sieve.passes(block)) sieve.sift(block);
  if (block.size() > 0) return;
  const std::vector<BadRow>& bad = block.text.bad_rows;
  throw Error(bad.empty() ? block.text.path + ": there are no rows" : bad[0].message + "; no good row follows it");
}

/// Sets the schema's classes, and the block's labels.
void fit_classes(ParsedBlock& block, const SchemaOptions& options, SchemaPlan& plan) {
  detail::SchemaData& schema = *plan.schema;
  std::vector<LabelTexts> texts = label_texts_for(schema, {.labels = true});
  number_labels(block, texts);
  if (schema.task == Task::REGRESSION) return;
  // Clicks may be so rare that the first rows have none. The usual classes, or a named positive, are then still known.
  const std::string first(block.labels[0].texts[0]);
  const bool lacks_class =
      schema.task == Task::BINARY &&
      std::ranges::all_of(block.labels[0].texts, [&](std::string_view text) { return is_same_class(text, first); });
  const bool are_usual = is_same_class(options.positive.value_or("1"), "1") &&
                         (is_same_class(first, "0") || is_same_class(first, "-1") || is_same_class(first, "1"));
  if (!schema.has_listed_classes && !(lacks_class && are_usual)) {
    schema.classes = lacks_class && options.positive && !is_same_class(first, *options.positive)
                         ? Classes{*options.positive, first}
                         : texts[0].find_classes(options.positive);
  }
  LabelTexts::translate(block.labels[0].values, texts[0].values(schema.classes));
  texts[0].note(block.text.path, plan.notes);
}

void fit_keyed_scales(const ParsedBlock& block, ColumnFeature& column) {
  std::map<int32_t, std::vector<float>> values;
  for (const ParsedBlock::Key& key : block.keys[0])
    values[hashed_number(key.number)].push_back(block.entries[key.place].weight);
  ScaleFitter fitter;
  for (const auto& [number, of_index] : values) {
    const float largest = largest_sound(of_index);
    for (const float value : of_index) {
      if (std::abs(value) <= largest) fitter.add(number, value);
    }
  }
  column.scales.append(fitter.finish(nullptr));
}

}  // namespace

void fit_keyed_schema(SchemaPlan& plan, ParsedBlock& block, const SchemaOptions& options) {
  detail::SchemaData& schema = *plan.schema;
  // A layout lasts only until fitting removes a column.
  const auto layout = [&] { return FileLayout(schema, plan.head, {.labels = true}); };
  parse_good_rows(layout(), options, block);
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
  schema.is_keyed = true;
  fit_columns(rows, codes, schema, nullptr);
  plan.notes.insert(plan.notes.end(), rows.notes.begin(), rows.notes.end());

  // A number may be missing only later.
  for (ColumnFeature& column : schema.columns) column.buckets.has_missing_row = column.encoding == Encoding::BUCKETS;
  block.parse(layout());
}

}  // namespace lacuna::io
