#include "io/rows/file_reader.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cmath>

#include "graph/system/threads.h"
#include "io/rows/fitting.h"
#include "io/text/text.h"

namespace lacuna::io {

FileReader::FileReader(std::shared_ptr<const detail::SchemaData> schema, detail::SchemaData* growing, Extras extras,
                       const SchemaOptions* new_options, const std::vector<std::string>& paths)
    : schema_(*schema),
      growing_(growing),
      fixed_(detail::DatasetAccess::schema(schema)),
      extras_(std::move(extras)),
      new_options_(new_options),
      paths_(paths),
      files_left_(paths.size()),
      name_(name_of_files(paths)),
      own_labels_(label_texts_.size()) {
  unknown_.reset(schema_.columns.size());
  rows_->schema = std::move(schema);
  rows_->width = schema_.ids_per_example();
  if (extras_.labels) rows_->more_labels.resize(schema_.more_labels.size());
  rows_->vectors.resize(schema_.vectors.size());
  rows_->has_weights = extras_.labels;
  codes_.values.resize(schema_.columns.size());
}

void FileReader::read(const std::string& path, const std::function<void(const CsvHead&)>& check) {
  Source source(path);
  const FileLayout layout = layout_for(source, schema_, extras_);
  if (check && layout.head) check(*layout.head);
  read(source, layout, path);
}

void FileReader::read(Source& source, const FileLayout& layout, const std::string& path) {
  FileTally tally(layout, path);
  read_blocks(source, layout, tally);
  tally.finish(--files_left_ == 0, rows_->notes);
}

void FileReader::read_blocks(Source& source, const FileLayout& layout, FileTally& tally) {
  BlockStages stages{.store = [&](ParsedBlock& block) { store(block); }};
  stages.number = [&](ParsedBlock& block) {
    number_labels(block, label_texts_);
    tally.add(block);
    unknown_.add(block.unknown);
    if (growing_ != nullptr) number_texts(block);
  };
  if (growing_ != nullptr) {
    stages.place = [&](ParsedBlock& block) { block.place_codes(schema_); };
  } else {
    stages.prepare = [&](ParsedBlock& block) { block.encode(fixed_); };
  }
  run_blocks(source, layout, stages);
}

void FileReader::number_column(size_t column, ParsedBlock& block) {
  constexpr size_t kAhead = 24;
  const std::span<ParsedBlock::Key> keys = block.keys[column];
  if (schema_.hash_rows > 0) {
    for (ParsedBlock::Key& key : keys) key.number = hashed_number(key.number);
    return;
  }
  CountedValues& met = codes_.values[column];
  for (size_t i = 0; i < std::min(kAhead, keys.size()); ++i) met.texts.prefetch(keys[i].number);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i + kAhead < keys.size()) met.texts.prefetch(keys[i + kAhead].number);
    keys[i].number = met.texts.add(block.query(keys[i]));
  }
  if (schema_.min_count == 1 && !schema_.columns[column].is_ordered() && !schema_.columns[column].holds_words()) return;
  for (const ParsedBlock::Key& key : keys) met.count(static_cast<int32_t>(key.number));
}

void FileReader::number_texts(ParsedBlock& block) {
  // Isolated, or a thread that waits here could take up another block and keep this stage waiting.
  const auto number = [&](size_t column) { number_column(column, block); };
  detail::parallel_for(std::ssize(block.keys), number, true);
}

void FileReader::store(ParsedBlock& block) {
  for (int64_t& end : block.entry_ends) end += entries_;
  entries_ += std::ssize(block.entries);
  rows_->count = rows_->held.count += block.size();
  rows_->ids.append(block.ids);
  rows_->entries.append(block.entries);
  rows_->entry_ends.append(block.entry_ends);
  for (size_t label = 0; label < label_texts_.size(); ++label)
    (ranks_ != nullptr ? own_labels_[label] : rows_->label(label)).append(block.labels[label].values);
  (ranks_ != nullptr ? own_weights_ : rows_->weights).append(block.weights);
  rows_->numbers.append(block.kept_numbers);
  for (size_t i = 0; i < block.vectors.size(); ++i) rows_->vectors[i].append(block.vectors[i]);
  if (schema_.has_separate_bags || (growing_ != nullptr && std::ssize(schema_.columns) > schema_.single_columns() + 1))
    rows_->entry_origins.append(block.entry_origins);
}

std::vector<float> FileReader::label_values(size_t label) {
  if (schema_.labels()[label].task == Task::REGRESSION) return {};
  if (growing_ != nullptr && !(label == 0 && schema_.has_listed_classes)) {
    Classes& classes = label == 0 ? growing_->classes : growing_->more_labels[label - 1].classes;
    if (new_options_ != nullptr) {
      classes = label_texts_[label].find_classes(label == 0 ? new_options_->positive
                                                            : new_options_->more_labels[label - 1].positive);
    } else if (!classes.all.empty()) {
      label_texts_[label].add_new_classes(classes);
    }
  }
  return label_texts_[label].values(schema_.labels()[label].classes);
}

void FileReader::finish_label(size_t label) {
  Spool<float>& spool = rows_->label(label);
  spool.finish();
  if (const std::vector<float> values = label_values(label); !values.empty())
    LabelTexts::translate(spool.values, values);
  const std::string column = fmt::format("{}: column {}", name_, quote(label_texts_[label].name()));
  if (new_options_ != nullptr) label_texts_[label].note(label == 0 ? name_ : column, rows_->notes);
  if (const int64_t missing = std::ranges::count_if(spool.values, [](float value) { return std::isnan(value); });
      missing > 0)
    rows_->notes.push_back(
        fmt::format("{}: the label is missing in {}, and is NaN there", column, counted(missing, "row")));
}

std::shared_ptr<detail::StoredRows> FileReader::finish() {
  // A log may list no pairs to exclude. Its reader knows whether that will do.
  const bool may_be_empty = !extras_.labels || (schema_.task == Task::RANKING && new_options_ == nullptr);
  if (!may_be_empty && rows_->count == 0) throw Error(name_ + ": there are no rows");
  const auto finish_all = [](auto&... spools) { (spools.finish(), ...); };
  finish_all(rows_->ids, rows_->entries, rows_->entry_origins, rows_->entry_ends, rows_->weights, rows_->numbers);
  std::ranges::for_each(rows_->vectors, finish_all);
  for (size_t label = 0; label < label_texts_.size(); ++label) finish_label(label);
  if (const std::span weights = rows_->weights.values;
      !weights.empty() && std::ranges::count(weights, 0) == std::ssize(weights))
    throw Error(name_ + ": every row's weight is 0");
  if (new_options_ != nullptr) {
    note_values_seen_once();
    note_missing_ids();
    if (schema_.uses_fields()) fit_fields(*rows_, *growing_, name_, ranks_);
  }
  if (extras_.numbers) note_rounded_numbers();
  if (growing_ != nullptr) take_unreadable_cells();
  if (growing_ != nullptr) unknown_ = encode_rows(*rows_, codes_, *growing_, new_options_ != nullptr, name_, ranks_);
  if (growing_ != nullptr) first_recipe::index_instants(*growing_);
  if (ranks_ != nullptr) unknown_.add_up(*ranks_);
  unknown_.note(name_, schema_, growing_ != nullptr, rows_->notes);
  rows_->unknown_values = unknown_.by_column(schema_);
  if (!starts_with_table_) new_options_ != nullptr ? note_label_in_header() : note_header_in_rows();
  return rows_;
}

void FileReader::take_unreadable_cells() {
  if (ranks_ != nullptr) unknown_.add_up(*ranks_);
  for (size_t i = 0; i < schema_.columns.size(); ++i) {
    const ColumnFeature& column = schema_.columns[i];
    const UnknownTally::Count& count = unknown_[i];
    if (count.unreadable == 0 || !column.is_companion()) continue;
    if (new_options_ != nullptr) {
      rows_->columns_with_texts.push_back(column.name);
    } else if (column.holds_dates()) {
      rows_->notes.push_back(fmt::format(
          "{}: column {}: {} cannot be read as dates, and count as missing; write them as 2025-04-03 14:30:00", name_,
          quote(column.name), counted(count.unreadable, "cell")));
    }
  }
}

void FileReader::note_label_in_header() const {
  const bool is_labelled = has_label(schema_.task);
  if (schema_.unnamed_columns == 0 && to_number(is_labelled ? schema_.label : schema_.first_feature()))
    rows_->notes.push_back(
        fmt::format("{}: the {} column's name is a number; if the first line is a row, use {{.header = false}}", name_,
                    is_labelled ? "label" : "first"));
}

void FileReader::note_header_in_rows() const {
  HeaderSuspicion suspicion(schema_);
  for (int64_t row = 0; rows_->held.first == 0 && row < std::min<int64_t>(2, rows_->held.count); ++row)
    suspicion.add_row(rows_->ids.values.subspan(row * rows_->width, rows_->width));
  suspicion.note(name_, rows_->notes);
}

void FileReader::note_rounded_numbers() const {
  constexpr float kLargestExact = 1 << 24;
  const std::span<const float> numbers = rows_->numbers.values;
  std::vector<int64_t> rounded(fixed_.numbers_per_example());
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (std::abs(numbers[i]) > kLargestExact) ++rounded[i % rounded.size()];
  }
  if (ranks_ != nullptr) ranks_->add_up<int64_t>("count rounded numbers", rounded);
  size_t numeric = 0;
  for (const ColumnFeature& column : schema_.columns) {
    // An ordered column tells such numbers apart by their texts.
    if (!column.keeps_number() || rounded[numeric++] == 0 || column.is_ordered()) continue;
    rows_->notes.push_back(fmt::format("{}: column {} has numbers above 2^24, whose last digits float32 does not keep",
                                       name_, quote(column.name)));
  }
}

void FileReader::note_missing_ids() const {
  for (size_t column = 0; column < schema_.columns.size(); ++column) {
    const Vocabulary& texts = codes_.values[column].texts;
    for (int32_t code = 0; schema_.columns[column].holds_ids() && code < texts.size(); ++code) {
      if (!is_missing(texts[code])) continue;
      rows_->notes.push_back(fmt::format("{}: column {}: {} is taken as an id; only an empty cell is a missing id",
                                         name_, quote(schema_.columns[column].name), quote(texts[code])));
    }
  }
}

/// Times and row numbers, from which a model can only learn its training rows by heart.
void FileReader::note_values_seen_once() const {
  constexpr int64_t kFewestRows = 500;
  for (int64_t column = 0; column < schema_.single_columns(); ++column) {
    const int64_t values = codes_.values[column].texts.size();
    if (rows_->count < kFewestRows || schema_.min_count > 1 || 5 * values < 4 * rows_->count ||
        schema_.columns[column].is_id() || schema_.companion_of(schema_.columns[column].name))
      continue;
    rows_->notes.push_back(
        fmt::format("{}: column {} has {} different values in {} rows; if they will not come again, use {{.ignore}}",
                    name_, quote(schema_.columns[column].name), values, rows_->count));
  }
}

}  // namespace lacuna::io
