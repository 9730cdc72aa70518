#include "io/rows/keyed_schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "io/parse/block_pipeline.h"
#include "io/parse/row_sieve.h"
#include "io/parse/streaming.h"
#include "io/rows/fitting.h"
#include "io/rows/row_cache.h"

namespace lacuna::io {
namespace {

/// The magnitude above which one of these numbers is an error, such as 1e25 among prices. A scale must not depend on
/// it.
float largest_sound(std::span<const float> numbers) {
  constexpr float kGap = 1'000, kLargestAmongFew = 1e12;
  constexpr size_t kFew = 20;
  std::vector<float> sizes(numbers.size());
  std::ranges::transform(numbers, sizes.begin(), [](float number) { return std::abs(number); });
  std::erase_if(sizes, [](float size) { return std::isnan(size); });
  std::ranges::sort(sizes);
  const size_t nonzero = sizes.end() - std::ranges::upper_bound(sizes, 0.0F);
  if (nonzero < kFew) return std::max(kLargestAmongFew, sizes.size() < 2 ? 0 : kGap * sizes[(sizes.size() - 1) / 2]);
  // Up to a tenth of them may lie beyond a gap.
  size_t last = sizes.size() - 1 - nonzero / 10;
  while (last + 1 < sizes.size() && sizes[last + 1] <= kGap * sizes[last]) ++last;
  return kGap * sizes[last];
}

const std::optional<std::string>& positive_of(size_t label, const SchemaOptions& options) {
  return label == 0 ? options.positive : options.more_labels[label - 1].positive;
}

/// The texts of a binary label, without the missing ones of a further label.
std::vector<std::string_view> binary_texts(const ParsedBlock& block, size_t label) {
  std::vector<std::string_view> texts = block.labels[label].texts;
  if (label > 0) std::erase_if(texts, is_missing);
  return texts;
}

/// Parses the block, without the rows that are malformed or that stand out from the others.
void parse_good_rows(const FileLayout& layout, const SchemaOptions& options, ParsedBlock& block) {
  const auto lacks_label = [&] { return std::ranges::count(block.labels[0].texts, "") > 0; };
  block.parse(layout);
  if (RowSieve sieve(layout, {}); lacks_label() || !sieve.passes(block)) sieve.sift(block);
  std::vector<std::set<std::string, std::less<>>> classes;
  size_t strays = 0;
  for (size_t label = 0; label < layout.labels.size(); ++label) {
    auto& texts = classes.emplace_back(block.labels[label].texts.begin(), block.labels[label].texts.end());
    if (label == 0 && layout.schema.has_listed_classes) {
      strays +=
          std::erase_if(texts, [&](const std::string& text) { return !names_class(text, layout.schema.classes); });
    } else if (layout.labels[label].task == Task::BINARY) {
      for (const std::string& stray : stray_labels(binary_texts(block, label), positive_of(label, options)))
        strays += texts.erase(stray);
    }
  }
  RowLimits limits{largest_sound(block.labels[0].values), largest_sound(block.weights)};
  for (size_t label = 1; label < layout.labels.size(); ++label)
    limits.more_labels.push_back(largest_sound(block.labels[label].values));
  RowSieve sieve(layout, limits, [&](size_t label, const Cell& cell, bool /*may_be_new*/) {
    if (!classes[label].contains(cell.text)) cell.fail("is no class");
  });
  if (strays > 0 || !sieve.passes(block)) sieve.sift(block);
  if (block.size() > 0) return;
  const std::vector<BadRow>& bad = block.text.bad_rows;
  throw Error(bad.empty() ? block.text.path + ": there are no rows" : bad[0].message + "; no good row follows it");
}

/// Clicks may be so rare that the first rows have none. The usual classes, or a named positive, are then still known.
Classes binary_classes(std::span<const std::string_view> cells, const LabelTexts& texts,
                       const std::optional<std::string>& positive) {
  const std::string first(cells.empty() ? "0" : cells[0]);
  if (!std::ranges::all_of(cells, [&](std::string_view text) { return is_same_class(text, first); }))
    return texts.find_classes(positive);
  if (is_same_class(positive.value_or("1"), "1") &&
      (is_same_class(first, "0") || is_same_class(first, "-1") || is_same_class(first, "1")))
    return {};
  if (positive && !cells.empty() && !is_same_class(first, *positive)) return {*positive, first};
  return texts.find_classes(positive);
}

/// Sets the schema's classes, and the block's labels.
void fit_classes(ParsedBlock& block, const SchemaOptions& options, SchemaPlan& plan) {
  detail::SchemaData& schema = *plan.schema;
  std::vector<LabelTexts> texts = label_texts_for(schema, {.labels = true});
  number_labels(block, texts);
  for (size_t label = 0; label < texts.size(); ++label) {
    const Task task = schema.labels()[label].task;
    if (task == Task::REGRESSION) continue;
    Classes& classes = label == 0 ? schema.classes : schema.more_labels[label - 1].classes;
    if (label > 0 || !schema.has_listed_classes)
      classes = task == Task::BINARY
                    ? binary_classes(binary_texts(block, label), texts[label], positive_of(label, options))
                    : texts[label].find_classes({});
    LabelTexts::translate(block.labels[label].values, texts[label].values(classes));
    texts[label].note(block.text.path + (label == 0 ? "" : ": column " + quote(texts[label].name())), plan.notes);
  }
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
  if (schema.is_scaled()) fit_keyed_scales(block, schema.columns[0]);

  // These rows borrow the block's memory, so they need no temporary file.
  detail::StoredRows rows;
  rows.count = rows.held.count = block.size();
  rows.width = schema.ids_per_example();
  rows.ids.values = block.ids;
  rows.entry_origins.values = block.entry_origins;
  rows.more_labels.resize(schema.more_labels.size());
  for (size_t label = 0; label < block.labels.size(); ++label) rows.label(label).values = block.labels[label].values;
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

namespace {

CachedReading::Rows parse_keyed_rows(const std::vector<std::string>& paths, const Schema& schema,
                                     const ReadOptions& options) {
  const auto rows = std::make_shared<detail::StoredRows>();
  rows->schema = detail::DatasetAccess::data(schema);
  rows->width = schema.ids_per_example();
  rows->has_weights = true;
  rows->more_labels.resize(rows->schema->more_labels.size());
  rows->vectors.resize(rows->schema->vectors.size());
  if (const detail::Ranks* const ranks = detail::Ranks::of(options.split_among))
    std::tie(rows->rank, rows->ranks) = std::pair(ranks->rank(), ranks->size());
  int64_t entries_before = 0;
  const auto store = [&](const ParsedBlock& block) {
    std::vector<int32_t> ids(block.id_keys.size());
    std::ranges::transform(block.id_keys, ids.begin(), hash_of_key);
    std::vector<BagEntry> entries = block.entries;
    for (size_t i = 0; i < entries.size(); ++i) entries[i].id = hash_of_key(block.entry_keys[i]);
    std::vector<int64_t> ends = block.entry_ends;
    for (int64_t& end : ends) end += entries_before;
    entries_before += std::ssize(entries);
    rows->count = rows->held.count += block.size();
    rows->ids.append(ids);
    rows->id_keys.append(block.id_keys);
    rows->entries.append(entries);
    rows->entry_keys.append(block.entry_keys);
    rows->entry_origins.append(block.entry_origins);
    rows->entry_ends.append(ends);
    rows->weights.append(block.weights);
    rows->numbers.append(block.kept_numbers);
    for (size_t i = 0; i < block.labels.size(); ++i) rows->label(i).append(block.labels[i].values);
    for (size_t i = 0; i < block.vectors.size(); ++i) rows->vectors[i].append(block.vectors[i]);
  };
  rows->notes = stream_files(paths, schema, {.extras = {.labels = true}, .threads = options.threads, .use = store});
  const auto finish = [](auto&... spools) { (spools.finish(), ...); };
  finish(rows->ids, rows->id_keys, rows->entries, rows->entry_keys, rows->entry_origins, rows->entry_ends,
         rows->weights, rows->numbers, rows->labels);
  std::ranges::for_each(rows->more_labels, finish);
  std::ranges::for_each(rows->vectors, finish);
  const std::span<const float> weights = rows->weights.values;
  if (rows->count == 0) throw Error(name_of_files(paths) + ": there are no rows");
  if (!weights.empty() && std::ranges::max(weights) == 0)
    throw Error(name_of_files(paths) + ": no row has a weight above 0");
  return rows;
}

}  // namespace

Dataset read_keyed_rows(const std::vector<std::string>& paths, const Schema& schema, const ReadOptions& options) {
  const std::vector<std::string> files = files_to_stream(paths);
  const CachedReading reading{files, options.split_among, [&] { return describe_reading(schema, options); },
                              detail::DatasetAccess::data(schema)};
  return detail::DatasetAccess::dataset(reading.rows([&] { return parse_keyed_rows(paths, schema, options); }));
}

}  // namespace lacuna::io
