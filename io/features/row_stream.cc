#include "io/features/row_stream.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "graph/system/threads.h"
#include "io/features/keyed_schema.h"

namespace lacuna::io {
namespace {

constexpr int64_t kFittedLines = 10'000;
constexpr size_t kBlocksAhead = 16;
constexpr std::chrono::milliseconds kLongestWait(50);

Batch labelled_batch(const ParsedBlock& block, const Schema& schema) {
  Batch batch{.labels = block.labels[0].values, .weights = block.weights};
  batch.weights.resize(block.size(), 1);
  block.gather(schema, 0, block.size(), batch);
  return batch;
}

template <class From, class T>
void append_range(const From& from, int64_t first, int64_t end, std::vector<T>& to) {
  to.insert(to.end(), from.begin() + first, from.begin() + end);
}

void append_some_bags(const BagsView& from, int64_t first, int64_t end, std::vector<int64_t>& ids,
                      std::vector<int64_t>& offsets, std::vector<float>& weights) {
  const int64_t shift = std::ssize(ids) - from.offsets[first];
  for (int64_t row = first; row < end; ++row) offsets.push_back(from.offsets[row + 1] + shift);
  append_range(from.ids, from.offsets[first], from.offsets[end], ids);
  append_range(from.weights, from.offsets[first], from.offsets[end], weights);
}

/// Adds the rows [first, end) of one batch to another.
void append_rows(const Batch& from, int64_t first, int64_t end, Batch& to) {
  const int64_t width = std::ssize(from.ids) / std::ssize(from.labels);
  append_range(from.ids, first * width, end * width, to.ids);
  append_range(from.labels, first, end, to.labels);
  append_range(from.weights, first, end, to.weights);
  if (from.bag_offsets.empty()) return;
  append_some_bags(from.bags(), first, end, to.bag_ids, to.bag_offsets, to.bag_weights);
  for (size_t i = 0; i < to.separate_bags.size(); ++i) {
    Batch::NamedBags& bags = to.separate_bags[i];
    append_some_bags(from.separate_bags[i].bags(), first, end, bags.ids, bags.offsets, bags.weights);
  }
}

}  // namespace

RowStream::RowStream(const std::vector<std::string>& paths, SchemaOptions options) {
  const std::string path = files_to_stream(paths)[0];
  check_schema_options(options);
  Source& source = first_source_.emplace(path, Pace::AS_ROWS_ARRIVE, ByteRange(), &stop_);
  if (source.text) source.text->peek_at_lines(kFittedLines);
  SchemaPlan plan = plan_schema(source, path, options);
  detail::Threads(options.threads).execute([&] {
    fitted_rows_ = fit_keyed_schema(plan, source.peek(plan.head ? plan.head->letter() : '\0'), options);
  });
  schema_ = detail::DatasetAccess::schema(plan.schema);
  notes_ = std::move(plan.notes);
  start(paths, {.threads = options.threads, .first_source = &source, .first_head = std::move(plan.head)});
}

RowStream::RowStream(const std::vector<std::string>& paths, const Schema& schema, int threads) : schema_(schema) {
  files_to_stream(paths);
  start(paths, {.extras = {.notes_other_columns = true}, .threads = threads});
}

RowStream::~RowStream() {
  {
    const std::lock_guard lock(mutex_);
    stop_ = true;
  }
  changed_.notify_all();
  reader_.join();
}

void RowStream::start(const std::vector<std::string>& paths, Stream stream) {
  stream.extras.labels = stream.uses_every_good_row = true;
  stream.stop = &stop_;
  reader_ = std::thread([this, paths, stream = std::move(stream)]() mutable {
    std::vector<Batch> unconfirmed;
    stream.use = [&](const ParsedBlock& block) {
      if (block.size() > 0) unconfirmed.push_back(labelled_batch(block, *schema_));
    };
    stream.confirm = [&] { hand_over(unconfirmed); };
    std::vector<std::string> notes;
    std::exception_ptr error;
    try {
      notes = stream_files(paths, *schema_, stream);
    } catch (...) {
      error = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    notes_.insert(notes_.end(), notes.begin(), notes.end());
    error_ = std::move(error);
    has_ended_ = true;
    changed_.notify_all();
  });
}

void RowStream::hand_over(std::vector<Batch>& blocks) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stop_ || blocks_.size() < kBlocksAhead || held_ < wanted_; });
  if (stop_) throw Error("reading was stopped");
  for (Batch& block : blocks) {
    held_ += std::ssize(block.labels);
    blocks_.push_back(std::move(block));
  }
  blocks.clear();
  if (held_ >= wanted_) changed_.notify_all();
}

std::vector<std::string> RowStream::take_notes() {
  const std::lock_guard lock(mutex_);
  return std::exchange(notes_, {});
}

bool RowStream::peek(int64_t count, Batch& batch) {
  std::unique_lock lock(mutex_);
  wanted_ = count;
  if (held_ < count) changed_.notify_all();
  if (!changed_.wait_for(lock, kLongestWait, [&] { return held_ >= count || has_ended_; })) return false;
  if (held_ < count && error_) std::rethrow_exception(error_);
  batch.ids.clear();
  batch.labels.clear();
  batch.weights.clear();
  clear_bags(*detail::DatasetAccess::data(*schema_), batch);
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
