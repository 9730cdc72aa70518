#include "io/parse/block_pipeline.h"

#include <fmt/format.h>
#include <lacuna/io/interrupt.h>
#include <tbb/parallel_pipeline.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "graph/system/threads.h"
#include "io/text/text.h"

namespace lacuna::io {

void GapFinder::add(const ParsedBlock& block) {
  for (const int64_t line : block.lines) {
    if (block.has_unlabelled_rows && gap_ == 0 && last_line_ > 0 && line > last_line_ + 1) gap_ = last_line_ + 1;
    last_line_ = line;
  }
  if (!block.csv) return;
  if (!block.lines.empty() && gap_ == 0) gap_ = open_gap_ != 0 ? open_gap_ : block.csv->first_gap;
  if (open_gap_ == 0) open_gap_ = block.csv->last_gap;
}

void GapFinder::refuse_any(const TextBlock& file, bool rows_follow) const {
  const int64_t gap = gap_ == 0 && rows_follow ? open_gap_ : gap_;
  if (gap == 0) return;
  file.fail(
      gap,
      "an empty row, which may be a gap or a row of missing values; remove it, or add a column that is never empty");
}

void OutlierFinder::add(float label, int64_t line) {
  if (std::abs(label) <= std::abs(largest_[1].value)) return;
  largest_[1] = {label, line};
  if (std::abs(label) > std::abs(largest_[0].value)) std::swap(largest_[0], largest_[1]);
}

void OutlierFinder::append(detail::Reader& message, int64_t lines_before) {
  for (const Label& label : message.get<decltype(largest_)>())
    add(static_cast<float>(label.value), lines_before + label.line);
}

std::optional<std::string> OutlierFinder::note(const TextBlock& file) const {
  constexpr double kSuspectRatio = 10;
  const auto [first, second] = largest_;
  if (second.value == 0 || std::abs(first.value) < kSuspectRatio * std::abs(second.value)) return std::nullopt;
  return fmt::format("{}: the label {} is far beyond all the others, which reach {}; if the row is a total, remove it",
                     file.place(first.line), static_cast<float>(first.value), static_cast<float>(second.value));
}

void FileTally::add(const ParsedBlock& block) {
  const std::vector<float>& labels = block.labels[0].values;
  for (size_t row = 0; layout_.schema.task == Task::REGRESSION && row < labels.size(); ++row)
    outliers_.add(labels[row], block.lines[row]);
  in_unseen_fields_ += block.in_unseen_fields;
  gaps_.add(block);
  if (!layout_.extras.labels) gaps_.refuse_any(file_, false);
  numbers_.resize(block.numbers.size());
  for (size_t i = 0; i < numbers_.size(); ++i) {
    numbers_[i].append(block.numbers[i]);
    if (numbers_[i].has_comma() && !numbers_[i].is_undecided(layout_.delimiter())) finish_numbers(i);
  }
  if (!block.csv) return;
  empty_rows_ += block.csv->empty_rows;
  repeated_headers_ += block.csv->repeated_headers;
  if (suspect_quote_ == 0) suspect_quote_ = block.csv->first_suspect_quote;
}

bool FileTally::is_undecided() const {
  return std::ranges::any_of(numbers_, [&](const NumberReader& one) { return one.is_undecided(layout_.delimiter()); });
}

void FileTally::write(detail::Message& message) const {
  outliers_.write(message);
  message.put(empty_rows_);
  message.put(repeated_headers_);
  message.put(in_unseen_fields_);
  message.put(suspect_quote_);
  message.put(std::ssize(numbers_));
  for (const NumberReader& reader : numbers_) reader.write(message);
}

void FileTally::append(detail::Reader& message, int64_t lines_before) {
  outliers_.append(message, lines_before);
  empty_rows_ += message.get<int64_t>();
  repeated_headers_ += message.get<int64_t>();
  in_unseen_fields_ += message.get<int64_t>();
  if (const auto line = message.get<int64_t>(); suspect_quote_ == 0 && line != 0) suspect_quote_ = lines_before + line;
  const auto readers = message.get<uint64_t>();
  message.require(readers <= layout_.schema.columns.size() + layout_.schema.more_labels.size() + 2,
                  "it has too many columns");
  numbers_.resize(std::max(numbers_.size(), readers));
  for (size_t i = 0; i < readers; ++i) numbers_[i].append(NumberReader::read(message, lines_before));
}

std::optional<std::string> FileTally::finish_numbers(size_t reader) const {
  return numbers_[reader].finish(file_.path, layout_.name_of_numbers(reader), layout_.delimiter());
}

void FileTally::finish(bool is_last_file, std::vector<std::string>& notes) const {
  if (!layout_.extras.labels) gaps_.refuse_any(file_, !is_last_file);
  if (layout_.head && layout_.head->title_lines > 0)
    notes.push_back(fmt::format("{}: skipped {} above line {} as a title", file_.path,
                                counted(layout_.head->title_lines, "line"), layout_.head->line));
  if (empty_rows_ > 0)
    notes.push_back(fmt::format("{}: skipped {} with every cell empty", file_.path, counted(empty_rows_, "row")));
  if (repeated_headers_ > 0)
    notes.push_back(
        fmt::format("{}: skipped {} equal to the header; if the file has no header, use {{.header = false}}",
                    file_.path, counted(repeated_headers_, "row")));
  if (in_unseen_fields_ > 0)
    notes.push_back(fmt::format("{}: kept {} without a field, as the schema lacks the field that the file gives",
                                file_.path, counted(in_unseen_fields_, "feature")));
  if (const std::optional<std::string> note = outliers_.note(file_)) notes.push_back(*note);
  if (layout_.head && layout_.extras.notes_other_columns) note_other_columns(notes);
  if (suspect_quote_ > 0)
    notes.push_back(fmt::format("{}:{}: a quoted cell holds what look like whole rows; is its quote a stray one?",
                                file_.path, suspect_quote_));
  for (size_t i = 0; i < numbers_.size(); ++i) {
    if (const std::optional<std::string> note = finish_numbers(i)) notes.push_back(*note);
  }
}

void FileTally::note_other_columns(std::vector<std::string>& notes) const {
  std::vector<std::string> names = layout_.head->names;
  for (const size_t position : layout_.used_positions) names[position].clear();
  std::erase(names, "");
  if (!names.empty())
    notes.push_back(fmt::format("{}: left out {} that the model was not made with: {}", file_.path,
                                counted(std::ssize(names), "column"), quote_list(names)));
}

void run_blocks(Source& source, const FileLayout& layout, const BlockStages& stages) {
  constexpr tbb::filter_mode kInOrder = tbb::filter_mode::serial_in_order;
  const size_t in_flight = 2 * detail::current_thread_count() + 2;
  std::deque<ParsedBlock> blocks(in_flight);
  size_t started = 0;
  bool is_at_end = false;
  // The blocks that were read before a failure still go through.
  std::exception_ptr failure;
  const auto next_block = [&] {
    // Blocks leave the pipeline in order, so the oldest is free.
    ParsedBlock& block = blocks[started % in_flight];
    bool pauses = false;
    try {
      // The pipeline drains before it waits for a pipe. Otherwise an error would not show until more input came.
      pauses = started > 0 && source.would_wait(layout.delimiter());
      is_at_end = !pauses && !source.next(layout, block);
    } catch (const Error&) {
      failure = std::current_exception();
      is_at_end = true;
    }
    ++started;
    return pauses || is_at_end ? nullptr : &block;
  };
  const BlockStages::Stage parse = [&](ParsedBlock& block) {
    block.parse(layout);
    try {
      if (stages.prepare && !block.error) stages.prepare(block);
    } catch (...) {
      block.error = std::current_exception();
    }
  };
  if (detail::can_use_tbb()) {
    const auto cut = [&](tbb::flow_control& flow) {
      ParsedBlock* const block = next_block();
      if (block == nullptr) flow.stop();
      return block;
    };
    const auto stage = [](tbb::filter_mode mode, const BlockStages::Stage& work) {
      return tbb::make_filter<ParsedBlock*, ParsedBlock*>(mode, [&work](ParsedBlock* block) {
        InterruptCheck::run();
        if (work) work(*block);
        return block;
      });
    };
    const auto filters = tbb::make_filter<void, ParsedBlock*>(kInOrder, cut) &
                         stage(tbb::filter_mode::parallel, parse) & stage(kInOrder, stages.number) &
                         stage(tbb::filter_mode::parallel, stages.place) &
                         tbb::make_filter<ParsedBlock*, void>(kInOrder, [&](ParsedBlock* block) {
                           if (stages.store) stages.store(*block);
                         });
    while (!is_at_end) {
      started = 0;
      tbb::parallel_pipeline(in_flight, filters);
    }
  } else {
    // In a forked child, a few blocks go through each stage together.
    while (!is_at_end) {
      started = 0;
      int64_t count = 0;
      while (started < in_flight && next_block() != nullptr) ++count;
      InterruptCheck::run();
      detail::parallel_for(count, [&](int64_t i) { parse(blocks[i]); });
      for (int64_t i = 0; stages.number && i < count; ++i) stages.number(blocks[i]);
      if (stages.place) detail::parallel_for(count, [&](int64_t i) { stages.place(blocks[i]); });
      for (int64_t i = 0; stages.store && i < count; ++i) stages.store(blocks[i]);
    }
  }
  if (failure) std::rethrow_exception(failure);
}

std::vector<LabelTexts> label_texts_for(const detail::SchemaData& schema, const Extras& extras) {
  const std::vector<LabelColumn> labels = extras.labels ? schema.labels() : std::vector<LabelColumn>();
  return std::vector<LabelTexts>(labels.begin(), labels.end());
}

void number_labels(ParsedBlock& block, std::span<LabelTexts> texts) {
  for (size_t row = 0; row < block.lines.size(); ++row) {
    for (size_t label = 0; label < texts.size(); ++label) {
      ParsedBlock::Labels& cells = block.labels[label];
      if (row >= cells.texts.size()) continue;
      cells.values.push_back(texts[label].add({block.text, block.lines[row], texts[label].name(), cells.texts[row]}));
    }
  }
  if (block.error) std::rethrow_exception(block.error);
}

void LabelFinisher::finish(ParsedBlock& block) try {
  number_labels(block, texts_);
  // The first label goes last, so that it gains no class from a block that another label refuses.
  for (size_t label = texts_.size(); label-- > 0;) {
    if (block.labels[label].texts.empty()) continue;
    if (std::ssize(values_[label]) < texts_[label].size()) {
      Classes classes = labels_[label].classes;
      if (grows_ && label == 0) texts_[label].add_new_classes(classes);
      values_[label] = texts_[label].values(classes);
      labels_[label].classes = std::move(classes);
    }
    LabelTexts::translate(block.labels[label].values, values_[label]);
  }
} catch (const Error&) {
  // These may hold the bad row's label.
  texts_ = label_texts_for(schema_, extras_);
  values_.assign(texts_.size(), {});
  throw;
}

void LabelFinisher::check(size_t label, const Cell& cell, bool may_be_new) const {
  LabelTexts alone({.name = cell.column, .task = labels_[label].task, .may_be_missing = labels_[label].may_be_missing});
  alone.add(cell);
  Classes classes = labels_[label].classes;
  if (grows_ && label == 0 && may_be_new) alone.add_new_classes(classes);
  alone.values(classes);
}

std::string name_of_files(const std::vector<std::string>& paths) {
  return paths.size() == 1 ? paths[0] : fmt::format("{} and {} more", paths[0], paths.size() - 1);
}

void HeaderSuspicion::add(const ParsedBlock& block) {
  for (int64_t row = 0; row < block.size() && is_all_unseen_.size() < 2; ++row) {
    const int64_t width = std::ssize(block.ids) / block.size();
    add_row(std::span(block.ids).subspan(row * width, width));
  }
}

void HeaderSuspicion::add_row(std::span<const int32_t> ids) {
  bool all = true;
  for (size_t i = 0; i < ids.size(); ++i) {
    // A companion has a row for any text.
    all = all && (ids[i] == kUnseen || (i < schema_.columns.size() && schema_.columns[i].is_companion()));
  }
  is_all_unseen_.push_back(all);
}

void HeaderSuspicion::note(const std::string& name, std::vector<std::string>& notes) const {
  if (schema_.unnamed_columns > 0 && is_all_unseen_ == std::vector{true, false})
    notes.push_back(name + ": the first line was read as a row, as in training, but looks like a header");
}

}  // namespace lacuna::io
