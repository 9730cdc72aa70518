#include "io/features/reading.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <cmath>

#include "graph/system/threads.h"
#include "io/features/block_pipeline.h"
#include "io/text/sparse_text.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

class FileReader {
 public:
  /// `growing` is `schema`, or null.
  FileReader(std::shared_ptr<const detail::SchemaData> schema, detail::SchemaData* growing, Extras extras,
             const std::vector<std::string>& paths)
      : schema_(*schema),
        growing_(growing),
        fixed_(detail::DatasetAccess::schema(schema)),
        extras_(std::move(extras)),
        files_left_(paths.size()),
        name_(name_of_files(paths)),
        unseen_(schema_.columns.size()) {
    rows->schema = std::move(schema);
    rows->width = schema_.ids_per_example();
    codes_.values.resize(schema_.columns.size());
  }

  void read(const std::string& path) {
    TextSource source(path);
    read(source, layout_for(source, schema_, extras_), path);
  }

  void read(TextSource& source, const FileLayout& layout, const std::string& path) {
    FileTally tally(layout, path);
    BlockStages stages{.store = [&](ParsedBlock& block) { store(block); }};
    stages.number = [&](ParsedBlock& block) {
      number_labels(block, schema_, label_texts_);
      tally.add(block);
      if (growing_ != nullptr) return number_texts(block);
      std::ranges::transform(unseen_, block.unseen, unseen_.begin(), std::plus());
    };
    if (growing_ != nullptr) {
      stages.place = [&](ParsedBlock& block) { block.place_codes(schema_); };
    } else {
      stages.prepare = [&](ParsedBlock& block) { block.encode(fixed_); };
    }
    run_blocks(source, layout, stages);
    tally.finish(--files_left_ == 0, rows->notes);
  }

  /// `new_options` is set if the schema is new.
  void finish(const SchemaOptions* new_options) {
    if (extras_.labels && rows->count == 0) throw Error(name_ + ": there are no rows");
    const auto finish_all = [](auto&... spools) { (spools.finish(), ...); };
    finish_all(rows->ids, rows->entries, rows->entry_ends, rows->labels, rows->weights, rows->numbers,
               codes_.entry_columns);
    if (extras_.labels && schema_.task == Task::BINARY) {
      if (new_options != nullptr) growing_->classes = label_texts_.find_classes(new_options->positive);
      const std::vector<float> values = label_texts_.values(schema_.classes);
      for (float& label : rows->labels.values) label = values[static_cast<size_t>(label)];
    }
    if (!rows->weights.values.empty() && std::ranges::max(rows->weights.values) == 0)
      throw Error(name_ + ": every row's weight is 0");
    if (new_options != nullptr) {
      note_late_numbers();
      note_values_seen_once();
    }
    note_rounded_numbers();
    if (growing_ != nullptr) unseen_ = encode_rows(*rows, codes_, *growing_, new_options != nullptr, name_);
    note_unseen(name_, schema_, unseen_,
                growing_ != nullptr && schema_.min_count > 1
                    ? fmt::format("seen fewer than {} times", schema_.min_count)
                    : "not seen in training",
                rows->notes);
    new_options != nullptr ? note_label_in_header() : note_header_in_rows();
  }

  const std::shared_ptr<detail::StoredRows> rows = std::make_shared<detail::StoredRows>();

 private:
  void number_column(size_t column, std::span<ParsedBlock::Key> keys) {
    constexpr size_t kAhead = 8;
    CountedValues& met = codes_.values[column];
    for (size_t i = 0; i < keys.size(); ++i) {
      ParsedBlock::Key& key = keys[i];
      if (i + kAhead < keys.size()) met.texts.prefetch(keys[i + kAhead].number);
      key.number = schema_.hash_rows > 0 ? hashed_number(key.number) : met.add(key.text, key.number, schema_.min_count);
    }
  }

  void number_texts(ParsedBlock& block) {
    // Isolated, or a thread that waits here could take up another block and keep this stage waiting.
    tbb::this_task_arena::isolate([&] {
      tbb::parallel_for(size_t{0}, block.keys.size(),
                        [&](size_t column) { number_column(column, block.keys[column]); });
    });
  }

  void store(ParsedBlock& block) {
    for (int64_t& end : block.entry_ends) end += entries_;
    entries_ += std::ssize(block.entries);
    rows->count += block.size();
    rows->ids.append(block.ids);
    rows->entries.append(block.entries);
    rows->entry_ends.append(block.entry_ends);
    rows->labels.append(block.labels);
    rows->weights.append(block.weights);
    rows->numbers.append(block.kept_numbers);
    if (growing_ != nullptr && std::ssize(schema_.columns) > schema_.single_columns() + 1)
      codes_.entry_columns.append(block.entry_columns);
  }

  void note_label_in_header() const {
    const bool is_named_as_a_class = is_same_class(schema_.label, schema_.classes.positive) ||
                                     is_same_class(schema_.label, schema_.classes.negative);
    if (schema_.unnamed_columns == 0 && schema_.task == Task::BINARY && to_number(schema_.label) && is_named_as_a_class)
      rows->notes.push_back(
          name_ + ": the label column's name is also a label; if the first line is a row, use {.header = false}");
  }

  void note_header_in_rows() const {
    HeaderSuspicion suspicion;
    for (int64_t row = 0; row < std::min<int64_t>(2, rows->count); ++row)
      suspicion.add_row(rows->ids.values.subspan(row * rows->width, rows->width));
    suspicion.note(name_, schema_, rows->notes);
  }

  void note_rounded_numbers() const {
    constexpr float kLargestExact = 1 << 24;
    const std::span<const float> numbers = rows->numbers.values;
    std::vector<bool> is_rounded(fixed_.numbers_per_example());
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (std::abs(numbers[i]) > kLargestExact) is_rounded[i % is_rounded.size()] = true;
    }
    size_t numeric = 0;
    for (const ColumnFeature& column : schema_.columns) {
      if (column.encoding != Encoding::BUCKETS || !is_rounded[numeric++]) continue;
      rows->notes.push_back(fmt::format("{}: column {} has numbers above 2^24, whose last digits float32 does not keep",
                                        name_, quote(column.name)));
    }
  }

  /// A column's kind is guessed from the first rows, and may look otherwise once all have been seen.
  void note_late_numbers() const {
    for (size_t column = 0; column < schema_.columns.size(); ++column) {
      if (!schema_.columns[column].may_be_amounts) continue;
      const CountedValues& met = codes_.values[column];
      ContentGuess guess;
      for (int32_t code = 0; code < met.texts.size(); ++code) guess.see(met.texts[code]);
      if (guess.content() != Content::REAL_NUMBERS) continue;
      rows->notes.push_back(fmt::format(
          "{}: column {} is read as categories, but has decimals further down; use {{.numeric}} if they are amounts",
          name_, quote(schema_.columns[column].name)));
    }
  }

  /// Times and row numbers, from which a model can only learn its training rows by heart.
  void note_values_seen_once() const {
    constexpr int64_t kFewestRows = 500;
    for (int64_t column = 0; column < schema_.single_columns(); ++column) {
      const int64_t values = codes_.values[column].texts.size();
      if (rows->count < kFewestRows || schema_.min_count > 1 || 5 * values < 4 * rows->count) continue;
      rows->notes.push_back(
          fmt::format("{}: column {} has {} different values in {} rows; if they will not come again, use {{.ignore}}",
                      name_, quote(schema_.columns[column].name), values, rows->count));
    }
  }

  const detail::SchemaData& schema_;
  detail::SchemaData* growing_;
  /// Its rows are right only if the schema does not grow.
  Schema fixed_;
  Extras extras_;
  size_t files_left_;
  std::string name_;
  Codes codes_;
  /// Until `finish`, a binary label is its number here.
  LabelTexts label_texts_;
  std::vector<int64_t> unseen_;
  int64_t entries_ = 0;
};

void require_paths(const std::vector<std::string>& paths) {
  if (paths.empty()) throw Error("a Dataset needs at least one file");
}

}  // namespace

std::shared_ptr<const detail::StoredRows> read_with_new_schema(const std::vector<std::string>& paths,
                                                               const SchemaOptions& options) {
  require_paths(paths);
  check_schema_options(options);
  TextSource first(paths[0]);
  const Format format = options.format ? *options.format : options.header ? guess_format(first.peek(0)) : Format::CSV;
  std::optional<CsvHead> head;
  std::vector<std::string> notes;
  if (format == Format::CSV) {
    if (options.label.empty())
      throw MissingLabelError(paths[0] + ": delimited text needs its label column named, with {.label}");
    head.emplace(first, options.header ? std::optional(options.label) : std::nullopt);
  }
  const auto schema =
      std::make_shared<detail::SchemaData>(head ? plan_csv_schema(options, *head, first.peek(head->delimiter), notes)
                                                : plan_sparse_schema(options, format, paths[0]));
  const Extras extras{.labels = true, .numbers = options.keep_numbers};
  FileReader reader(schema, schema.get(), extras, paths);
  reader.rows->notes = std::move(notes);
  detail::Threads(options.threads).execute([&] {
    reader.read(first, FileLayout(*schema, std::move(head), extras), paths[0]);
    for (const std::string& path : std::span(paths).subspan(1)) reader.read(path);
    reader.finish(&options);
  });
  return reader.rows;
}

std::shared_ptr<const detail::StoredRows> read_with_schema(const std::vector<std::string>& paths,
                                                           const std::shared_ptr<const detail::SchemaData>& schema,
                                                           const ReadOptions& options) {
  require_paths(paths);
  const auto grown = options.extend ? std::make_shared<detail::SchemaData>(*schema) : nullptr;
  FileReader reader(grown ? grown : schema, grown.get(), {.labels = options.labels, .numbers = options.keep_numbers},
                    paths);
  detail::Threads(options.threads).execute([&] {
    for (const std::string& path : paths) reader.read(path);
    reader.finish(nullptr);
  });
  return reader.rows;
}

}  // namespace lacuna::io
