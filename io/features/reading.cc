#include "io/features/reading.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <tbb/parallel_for.h>
#include <tbb/parallel_pipeline.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <bit>
#include <deque>

#include "graph/system/threads.h"
#include "io/features/parsed_block.h"
#include "io/text/sparse_text.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

/// What is known of a file only once its blocks have been seen in order.
struct FileTally {
  void add(const ParsedBlock& block) {
    numbers.resize(block.numbers.size());
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i].append(block.numbers[i]);
    for (const int64_t line : block.lines) {
      if (block.has_unlabelled_rows && gap == 0 && last_line > 0 && line > last_line + 1) gap = last_line + 1;
      last_line = line;
    }
    if (!block.csv) return;
    empty_rows += block.csv->empty_rows;
    if (suspect_quote == 0) suspect_quote = block.csv->first_suspect_quote;
    if (!block.lines.empty() && gap == 0) gap = open_gap != 0 ? open_gap : block.csv->first_gap;
    if (open_gap == 0) open_gap = block.csv->last_gap;
  }

  std::vector<NumberReader> numbers;
  int64_t empty_rows = 0;
  int64_t suspect_quote = 0;
  /// The lines of the first empty row with a row after it, and of the first that has none yet.
  int64_t gap = 0;
  int64_t open_gap = 0;
  int64_t last_line = 0;
};

class FileReader {
 public:
  /// `growing` is `schema`, or null.
  FileReader(std::shared_ptr<const detail::SchemaData> schema, detail::SchemaData* growing, bool has_labels,
             const std::vector<std::string>& paths)
      : schema_(*schema),
        growing_(growing),
        has_labels_(has_labels),
        files_left_(paths.size()),
        name_(paths.size() == 1 ? paths[0] : fmt::format("{} and {} more", paths[0], paths.size() - 1)) {
    rows->schema = std::move(schema);
    rows->width = schema_.ids_per_example();
    codes_.values.resize(schema_.columns.size());
  }

  void read(const std::string& path) {
    TextSource source(path);
    std::optional<CsvHead> head;
    if (schema_.format == Format::CSV) {
      const std::string& anchor = has_labels_ ? schema_.label : schema_.columns[0].name;
      head.emplace(source, schema_.unnamed_columns > 0 ? std::nullopt : std::optional(anchor));
    }
    read(source, std::move(head));
  }

  void read(TextSource& source, std::optional<CsvHead> head) {
    const FileLayout layout(schema_, std::move(head), has_labels_);
    const size_t in_flight = 2 * tbb::this_task_arena::max_concurrency() + 2;
    std::deque<ParsedBlock> blocks(in_flight);
    size_t started = 0;
    FileTally tally;
    const auto stage = [](tbb::filter_mode mode, const auto& work) {
      return tbb::make_filter<ParsedBlock*, ParsedBlock*>(mode,
                                                          [work](ParsedBlock* block) { return work(*block), block; });
    };
    const auto cut = [&](tbb::flow_control& flow) {
      // Blocks leave the pipeline in order, so the oldest is free.
      ParsedBlock& block = blocks[started++ % in_flight];
      if (!source.next(layout.delimiter(), block.text, layout.columns.size())) flow.stop();
      return &block;
    };
    constexpr tbb::filter_mode kInOrder = tbb::filter_mode::serial_in_order;
    tbb::parallel_pipeline(
        in_flight, tbb::make_filter<void, ParsedBlock*>(kInOrder, cut) &
                       stage(tbb::filter_mode::parallel, [&](ParsedBlock& block) { block.parse(layout); }) &
                       stage(kInOrder, [&](ParsedBlock& block) { number_texts(block), tally.add(block); }) &
                       stage(tbb::filter_mode::parallel, [&](ParsedBlock& block) { block.place_codes(schema_); }) &
                       tbb::make_filter<ParsedBlock*, void>(kInOrder, [&](ParsedBlock* block) { store(*block); }));
    finish_file(layout, blocks.front().text, tally);
  }

  /// `new_options` is set if the schema is new.
  void finish(const SchemaOptions* new_options, bool keeps_numbers) {
    if (has_labels_ && rows->count == 0) throw Error(name_ + ": there are no rows");
    const auto finish_all = [](auto&... spools) { (spools.finish(), ...); };
    finish_all(rows->ids, rows->entries, rows->entry_ends, rows->labels, rows->weights, codes_.entry_columns);
    if (has_labels_ && schema_.task == Task::BINARY) {
      if (new_options != nullptr) growing_->classes = codes_.label_texts.find_classes(new_options->positive);
      const std::vector<float> values = codes_.label_texts.values(schema_.classes);
      for (float& label : rows->labels.values) label = values[static_cast<size_t>(label)];
    }
    if (!rows->weights.values.empty() && std::ranges::max(rows->weights.values) == 0)
      throw Error(name_ + ": every row's weight is 0");
    if (new_options != nullptr) {
      note_late_numbers();
      note_values_seen_once();
    }
    if (keeps_numbers) keep_numbers(*rows, name_);
    encode_rows(*rows, codes_, growing_, new_options != nullptr, name_);
    note_doubtful_header(new_options != nullptr);
  }

  const std::shared_ptr<detail::StoredRows> rows = std::make_shared<detail::StoredRows>();

 private:
  void number_column(size_t column, std::span<ParsedBlock::Key> keys) {
    constexpr size_t kAhead = 8;
    CountedValues& met = codes_.values[column];
    const Vocabulary& texts = growing_ != nullptr ? met.texts : schema_.columns[column].values;
    for (size_t i = 0; i < keys.size(); ++i) {
      ParsedBlock::Key& key = keys[i];
      if (i + kAhead < keys.size()) texts.prefetch(keys[i + kAhead].number);
      key.number = schema_.hash_rows > 0 ? hashed_number(key.number)
                   : growing_ != nullptr ? met.add(key.text, key.number, schema_.min_count)
                                         : texts.find(key.text, key.number);
    }
  }

  void number_texts(ParsedBlock& block) {
    // The labels first, which end at the row that failed: the earlier error is the one to report.
    for (size_t row = 0; row < block.label_texts.size(); ++row)
      block.labels.push_back(static_cast<float>(
          codes_.label_texts.add({block.text, block.lines[row], schema_.label, block.label_texts[row]})));
    if (block.error) std::rethrow_exception(block.error);
    // Isolated, or a thread that waits here could take up another block and keep this stage waiting.
    tbb::this_task_arena::isolate([&] {
      tbb::parallel_for(size_t{0}, block.keys.size(),
                        [&](size_t column) { number_column(column, block.keys[column]); });
    });
  }

  void store(ParsedBlock& block) {
    for (int64_t& end : block.entry_ends) end += entries_;
    entries_ += std::ssize(block.entries);
    rows->count += std::ssize(block.lines);
    rows->ids.append(block.ids);
    rows->entries.append(block.entries);
    rows->entry_ends.append(block.entry_ends);
    rows->labels.append(block.labels);
    rows->weights.append(block.weights);
    if (std::ssize(schema_.columns) > schema_.single_columns() + 1) codes_.entry_columns.append(block.entry_columns);
  }

  void finish_file(const FileLayout& layout, const TextBlock& file, const FileTally& tally) {
    std::vector<std::string>& notes = rows->notes;
    // Whichever was meant, a wrong guess would pair every later prediction with the wrong row.
    const int64_t gap = tally.gap == 0 && --files_left_ > 0 ? tally.open_gap : tally.gap;
    if (!has_labels_ && gap > 0)
      file.fail(gap,
                "an empty row, which may be a gap or a row of missing values; remove it, or add a column that is never "
                "empty");
    if (layout.head && layout.head->title_lines > 0)
      notes.push_back(fmt::format("{}: skipped {} above line {} as a title", file.path,
                                  counted(layout.head->title_lines, "line"), layout.head->line));
    if (tally.empty_rows > 0)
      notes.push_back(fmt::format("{}: skipped {} with every cell empty", file.path, counted(tally.empty_rows, "row")));
    if (tally.suspect_quote > 0)
      notes.push_back(fmt::format("{}:{}: a quoted cell holds what look like whole rows; is its quote a stray one?",
                                  file.path, tally.suspect_quote));
    for (size_t i = 0; i < tally.numbers.size(); ++i) {
      const std::string& column = i < schema_.columns.size()    ? schema_.columns[i].name
                                  : i == schema_.columns.size() ? schema_.label
                                                                : schema_.weight;
      if (const std::optional<std::string> note = tally.numbers[i].finish(file.path, column, layout.delimiter()))
        notes.push_back(*note);
    }
  }

  void note_doubtful_header(bool is_new) const {
    const auto is_all_unseen = [&](int64_t row) {
      return std::ranges::count(rows->ids.values.subspan(row * rows->width, rows->width), kUnseen) == rows->width;
    };
    const bool is_named_as_a_class = is_same_class(schema_.label, schema_.classes.positive) ||
                                     is_same_class(schema_.label, schema_.classes.negative);
    if (is_new && schema_.unnamed_columns == 0 && schema_.task == Task::BINARY && to_number(schema_.label) &&
        is_named_as_a_class)
      rows->notes.push_back(name_ +
                            ": the label column's name is also a label; if the first line is a row, use --no-header");
    if (!is_new && schema_.unnamed_columns > 0 && rows->count > 1 && is_all_unseen(0) && !is_all_unseen(1))
      rows->notes.push_back(name_ + ": the first line was read as a row, as in training, but looks like a header");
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
          "{}: column {} is read as categories, but has decimals further down; use --numeric if they are amounts",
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
          fmt::format("{}: column {} has {} different values in {} rows; if they will not come again, use --ignore",
                      name_, quote(schema_.columns[column].name), values, rows->count));
    }
  }

  const detail::SchemaData& schema_;
  detail::SchemaData* growing_;
  bool has_labels_;
  size_t files_left_;
  std::string name_;
  Codes codes_;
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
      throw MissingLabelError(paths[0] + ": delimited text needs its label column named, with --label");
    head.emplace(first, options.header ? std::optional(options.label) : std::nullopt);
  }
  const auto schema =
      std::make_shared<detail::SchemaData>(head ? plan_csv_schema(options, *head, first.peek(head->delimiter), notes)
                                                : plan_sparse_schema(options, format, paths[0]));
  FileReader reader(schema, schema.get(), true, paths);
  reader.rows->notes = std::move(notes);
  detail::Threads(options.threads).execute([&] {
    reader.read(first, std::move(head));
    for (const std::string& path : std::span(paths).subspan(1)) reader.read(path);
    reader.finish(&options, options.keep_numbers);
  });
  return reader.rows;
}

std::shared_ptr<const detail::StoredRows> read_with_schema(const std::vector<std::string>& paths,
                                                           const std::shared_ptr<const detail::SchemaData>& schema,
                                                           const ReadOptions& options) {
  require_paths(paths);
  const auto grown = options.extend ? std::make_shared<detail::SchemaData>(*schema) : nullptr;
  FileReader reader(grown ? grown : schema, grown.get(), options.labels, paths);
  detail::Threads(options.threads).execute([&] {
    for (const std::string& path : paths) reader.read(path);
    reader.finish(nullptr, options.keep_numbers);
  });
  return reader.rows;
}

}  // namespace lacuna::io
