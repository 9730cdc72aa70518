#include "io/rows/row_stream.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <future>
#include <utility>

#include "graph/system/threads.h"
#include "io/parse/block_pipeline.h"
#include "io/parse/streaming.h"
#include "io/rows/batches.h"
#include "io/rows/keyed_schema.h"

namespace lacuna::io {
namespace {

constexpr int64_t kFittedLines = 10'000;
constexpr size_t kBlocksAhead = 16;
constexpr size_t kBadRowsAhead = 1 << 16;
constexpr std::chrono::milliseconds kLongestWait(50);

Batch labelled_batch(const ParsedBlock& block, const Schema& schema) {
  Batch batch{.labels = block.labels[0].values, .weights = block.weights};
  batch.weights.resize(block.size(), 1);
  for (const ParsedBlock::Labels& more : std::span(block.labels).subspan(1)) batch.more_labels.push_back(more.values);
  block.gather(schema, 0, block.size(), batch);
  const std::vector<int64_t> slots = detail::DatasetAccess::data(schema)->ranged_slots();
  batch.amounts.resize(block.size() * slots.size());
  auto amount = batch.amounts.begin();
  for (size_t row = 0, width = schema.ids_per_example(); row < block.ids.size(); row += width) {
    for (const int64_t slot : slots) *amount++ = std::bit_cast<float>(block.ids[row + slot]);
  }
  return batch;
}

Schema without_zooms(const Schema& schema) {
  auto plain = std::make_shared<detail::SchemaData>(*detail::DatasetAccess::data(schema));
  for (ColumnFeature& column : plain->columns) column.buckets.zooms.clear();
  return detail::DatasetAccess::schema(std::move(plain));
}

/// True if the block's last line has text, but no line end.
bool ends_inside_line(std::string_view text) {
  return text.find_first_not_of(' ', end_of_last_line(text)) != std::string_view::npos;
}

}  // namespace

RowStream::RowStream(const std::vector<std::string>& paths, int threads)
    : paths_(files_to_stream(paths)), threads_(threads), has_pipe_(std::ranges::any_of(paths_, is_stream)) {}

RowStream::RowStream(const std::vector<std::string>& paths, const SchemaOptions& options,
                     const std::function<bool()>& should_stop, const ReviseOptions& revise)
    : RowStream(paths, options.threads) {
  fit_schema(options, should_stop, revise);
}

RowStream::RowStream(const std::vector<std::string>& paths, const Schema& schema, int threads)
    : RowStream(paths, threads) {
  use_schema(schema);
}

void RowStream::use_schema(const Schema& schema) { schema_ = without_zooms(schema); }

Source& RowStream::open_first() {
  if (first_source_) return *first_source_;
  Source& source = first_source_.emplace(paths_[0], Pace::AS_ROWS_ARRIVE, ByteRange(), &stop_);
  if (source.text) source.text->peek_at_lines(kFittedLines);
  return source;
}

std::optional<bool> RowStream::has_first_rows() {
  const auto look = [this] { return !open_first().text || !open_first().text->peek(0).text.empty(); };
  if (!has_first_rows_.valid()) has_first_rows_ = std::async(std::launch::async, look);
  return has_first_rows_.wait_for(kLongestWait) == std::future_status::ready ? std::optional(has_first_rows_.get())
                                                                             : std::nullopt;
}

void RowStream::fit_schema(SchemaOptions options, const std::function<bool()>& should_stop,
                           const ReviseOptions& revise) {
  check_schema_options(options);
  ParsedBlock block;
  std::future<SchemaPlan> top =
      std::async(std::launch::async, [&] { return read_top(options, revise != nullptr, block); });
  try {
    for (bool has_come = false; !has_come;) {
      has_come = top.wait_for(kLongestWait) == std::future_status::ready;
      if (should_stop() && is_stream(paths_[0])) stop();
    }
  } catch (...) {
    stop();
    throw;
  }
  if (stop_) block.text.text.resize(end_of_last_line(block.text.text));
  SchemaPlan plan = top.get();
  if (revise) revise_plan(plan, block, options, revise);
  if (!has_label(options.task)) throw Error("the rows of a stream need a label");
  if (const std::vector<std::string> empty = empty_columns(*plan.schema); !empty.empty())
    plan.notes.push_back(describe_empty_columns(block.text.path, empty));
  fit_to(std::move(plan), block, options);
}

RowStream::~RowStream() {
  {
    const std::lock_guard lock(mutex_);
    stop_ = is_abandoned_ = true;
  }
  changed_.notify_all();
  if (reader_.joinable()) reader_.join();
}

SchemaPlan RowStream::read_top(SchemaOptions& options, bool will_be_revised, RawBlock& block) {
  Source& source = open_first();
  SchemaPlan plan = plan_schema(source, paths_[0], options, nullptr, will_be_revised);
  block = source.peek(plan.head ? plan.head->letter() : '\0');
  return plan;
}

void RowStream::fit_to(SchemaPlan plan, ParsedBlock& block, const SchemaOptions& options) {
  detail::Threads(threads_).execute([&] { fit_keyed_schema(plan, block, options); });
  schema_ = detail::DatasetAccess::schema(plan.schema);
  block.encode(*schema_);
  const Extras extras{.labels = true};
  LabelFinisher(*plan.schema, extras).finish(block);
  first_rows_ = labelled_batch(block, *schema_);
  first_head_ = std::move(plan.head);
  is_fitted_ = true;
  notes_ = std::move(plan.notes);
}

void RowStream::start(const RowLimits& limits) {
  reader_ = std::thread([this, limits] {
    std::exception_ptr error;
    try {
      detail::Threads(threads_).execute([&] { read_files(limits); });
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    error_ = std::move(error);
    has_ended_ = true;
    changed_.notify_all();
  });
}

void RowStream::stop() { stop_ = true; }

void RowStream::read_files(RowLimits limits) {
  const detail::SchemaData& schema = *detail::DatasetAccess::data(*schema_);
  const Extras extras{.labels = true, .notes_other_columns = !is_fitted_};
  LabelFinisher labels(schema, extras, true);
  if (has_first_rows_.valid()) has_first_rows_.get();
  const auto read_unseen = [&](Source& source, const std::string& path) {
    if (source.text) source.text->peek_at_lines(0);
    if (allows_empty_files_ && source.text && source.text->peek(0).text.empty()) return;
    read_file(source, layout_for(source, schema, extras), path, limits, labels);
  };
  if (first_source_) {
    is_fitted_ ? read_file(*first_source_, {schema, first_head_, extras}, paths_[0], limits, labels)
               : read_unseen(*first_source_, paths_[0]);
  }
  for (const std::string& path : std::span(paths_).subspan(first_source_ ? 1 : 0)) {
    if (stop_) return;
    Source source(path, Pace::AS_ROWS_ARRIVE, {}, &stop_);
    read_unseen(source, path);
  }
}

void RowStream::read_file(Source& source, const FileLayout& layout, const std::string& path, RowLimits& limits,
                          LabelFinisher& labels) {
  FileTally tally(layout, path);
  RowSieve sieve(layout, limits, std::bind_front(&LabelFinisher::check, &labels));
  const auto is_good = [&](ParsedBlock& block) {
    if (!sieve.passes(block)) return false;
    try {
      labels.finish(block);
    } catch (const Error&) {
      return false;
    }
    sieve.accept(block);
    return true;
  };
  const auto update_notes = [&](bool are_final) {
    std::vector<std::string> notes;
    tally.finish(true, notes);
    set_file_notes(std::move(notes), are_final);
  };
  const auto take = [&](ParsedBlock& block) {
    if (!is_good(block)) {
      sieve.sift(block);
      labels.finish(block);
      block.encode(*schema_);
    }
    tally.add(block);
    update_notes(false);
    hand_over(block, labels.classes());
    // A table does not look at the flag, and what is left of it can be read again.
    if (stop_ && source.table) throw Error("reading was stopped");
  };
  run_blocks(source, layout, {.prepare = [&](ParsedBlock& block) { block.encode(*schema_); }, .number = take});
  update_notes(true);
  limits = sieve.limits();
}

void RowStream::hand_over(const ParsedBlock& block, const Classes& classes) {
  Batch rows = block.size() > 0 ? labelled_batch(block, *schema_) : Batch();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    return is_abandoned_ || (bad_rows_.size() < kBadRowsAhead && (blocks_.size() < kBlocksAhead || held_ <= wanted_));
  });
  if (is_abandoned_) throw Error("reading was stopped");
  for (const BadRow& bad : block.text.bad_rows)
    bad_rows_.push_back(
        {rows_read_ + (std::ranges::lower_bound(block.lines, bad.line) - block.lines.begin()), bad.message});
  if (block.size() == 0) return;
  if (classes.all.size() > classes_.size()) classes_ = classes.all;
  blocks_.push_back(std::move(rows));
  held_ += block.size();
  rows_read_ += block.size();
  may_be_cut_ = ends_inside_line(block.text.text);
  if (held_ >= wanted_) changed_.notify_all();
}

void RowStream::set_file_notes(std::vector<std::string> notes, bool are_final) {
  const std::lock_guard lock(mutex_);
  file_notes_ = std::move(notes);
  if (!are_final) return;
  notes_.insert(notes_.end(), file_notes_.begin(), file_notes_.end());
  file_notes_.clear();
}

std::vector<std::string> RowStream::classes() {
  const std::lock_guard lock(mutex_);
  return classes_;
}

std::optional<int64_t> RowStream::ready_rows(int64_t count) {
  const std::lock_guard lock(mutex_);
  wanted_ = count;
  if (held_ < count) changed_.notify_all();
  return has_ended_ ? std::nullopt : std::optional(std::min(count, held_));
}

std::vector<std::string> RowStream::take_notes() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> notes = std::exchange(notes_, {});
  notes.insert(notes.end(), file_notes_.begin(), file_notes_.end());
  std::erase_if(notes, [&](const std::string& note) { return std::ranges::count(taken_notes_, note) > 0; });
  taken_notes_ = file_notes_;
  return notes;
}

std::vector<SkippedRow> RowStream::take_bad_rows(int64_t count) {
  const std::lock_guard lock(mutex_);
  if (bad_rows_.size() >= kBadRowsAhead) changed_.notify_all();
  std::vector<SkippedRow> taken;
  for (; !bad_rows_.empty() && bad_rows_.front().rows_before < rows_read_ - held_ + count; bad_rows_.pop_front())
    taken.push_back(std::move(bad_rows_.front()));
  return taken;
}

bool RowStream::peek(int64_t count, Batch& batch) {
  std::unique_lock lock(mutex_);
  // The signal that stops a stream may have ended the pipe's writer too, in the middle of a row.
  const auto whole_rows = [&] { return held_ - (stop_ && may_be_cut_ && held_ > 0 ? 1 : 0); };
  wanted_ = count;
  if (whole_rows() < count) changed_.notify_all();
  if (!changed_.wait_for(lock, kLongestWait, [&] { return whole_rows() >= count || has_ended_; })) return false;
  if (held_ < count && error_ && !stop_ && (!has_pipe_ || held_ == 0)) std::rethrow_exception(error_);
  count = std::min(count, whole_rows());
  clear_rows(*schema_, batch);
  int64_t first = skipped_;
  for (auto block = blocks_.begin(); block != blocks_.end() && std::ssize(batch.labels) < count; ++block, first = 0)
    append_rows(*block, first, std::min(std::ssize(block->labels), first + count - std::ssize(batch.labels)), batch);
  return true;
}

void RowStream::skip(int64_t count) {
  const std::lock_guard lock(mutex_);
  held_ -= count;
  for (skipped_ += count; !blocks_.empty() && skipped_ >= std::ssize(blocks_.front().labels); blocks_.pop_front())
    skipped_ -= std::ssize(blocks_.front().labels);
  // The reader then wakes once for several blocks.
  if (blocks_.size() <= kBlocksAhead / 2) changed_.notify_all();
}

}  // namespace lacuna::io
