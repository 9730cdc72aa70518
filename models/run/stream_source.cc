// One pass over a stream of rows, in full batches and in the rows' own order. docs/streaming.md describes it.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <numeric>

#include "graph/random.h"
#include "io/parse/block_pipeline.h"
#include "io/parse/streaming.h"
#include "io/rows/reading.h"
#include "io/rows/row_stream.h"
#include "models/kinds/training.h"
#include "models/run/bad_rows.h"
#include "models/run/batch_source.h"

namespace lacuna::models {
namespace {

/// A resumed run takes its input for the saved run's if so many rows at the start are the same.
constexpr int64_t kFirstRows = 1'000;

/// Counts the batch's rows as done, and adds them to the fingerprints. How rows are cut into batches makes no
/// difference.
void advance(Position& position, const io::Batch& batch) {
  const auto bits = [](float number) { return uint64_t{std::bit_cast<uint32_t>(number)}; };
  const size_t rows = batch.labels.size(), width = batch.ids.size() / std::max<size_t>(1, rows);
  for (size_t row = 0; row < rows; ++row) {
    uint64_t sum = bits(batch.labels[row]) << 32 | bits(batch.weights[row]);
    for (size_t i = row * width; i < (row + 1) * width; ++i) sum += detail::mix(batch.ids[i]);
    for (int64_t i = 0; !batch.bag_ids.empty() && i < batch.bag_offsets[row + 1] - batch.bag_offsets[row]; ++i) {
      const int64_t entry = batch.bag_offsets[row] + i;
      sum += detail::mix(batch.bag_ids[entry] + (bits(batch.bag_weights[entry]) << 32));
    }
    position.rows = detail::mix(position.rows + sum);
    if (++position.rows_done > kFirstRows) continue;
    position.first_rows = position.rows;
    position.row_marks += fmt::format("{:04x}", position.rows >> 48);
  }
}

io::RowStream open_rows(const RunContext& run, const ModelArchive* resumed) {
  // Reading is the smaller part of the work. Its threads sleep whenever they are ahead, so training keeps all of its
  // own.
  const int threads = run.options.threads == 0 ? detail::default_thread_count() : run.options.threads;
  io::SchemaOptions reading = schema_options(run.options);
  reading.threads = std::max(1, threads / 3);
  const auto should_stop = [&] { return run.request.has_just_come() || run.request.reason(); };
  // The command holds its signals back from the first call on, so that call comes before any row is read.
  should_stop();
  try {
    if (resumed != nullptr) return {run.options.data, resumed->schema, reading.threads};
    return {run.options.data, reading, should_stop, revision_of(run.options)};
  } catch (const Error& error) {
    if (!should_stop()) throw;
    throw Error(fmt::format("stopped by {} before there were rows to make a model of: {}", *run.request.reason(),
                            error.what()));
  }
}

class StreamSource final : public BatchSource {
 public:
  StreamSource(const RunContext& context, const ModelArchive* resumed)
      : BatchSource(context), rows_(open_rows(context, resumed)) {
    if (resumed == nullptr) {
      messenger.notes(rows_.take_notes());
      messenger.rows({"the start of " + io::name_of_files(options.data)}, std::ssize(rows_.first_rows().labels),
                     rows_.schema());
    }
    model_ = new_stream_learner(options, rows_, resumed, cluster, messenger, position_);
    if (resumed != nullptr && !was_stream(*resumed)) position_ = {};
    position_.epochs = 1;
    position_.epochs_done = 0;
  }

  Trainer& trainer() override { return model_->trainer(); }
  const Recipe& recipe() const override { return model_->recipe(); }
  const io::Schema& schema() const override { return model_->schema(); }

  Progress begin_epoch() override {
    update_report();
    rows_.start(model_->limits());
    if (!options.resume.empty()) skip_learnt_rows();
    return {.epoch = 1};
  }

  std::optional<LossTotal> learn_batch() override {
    const std::optional<int64_t> count = look_for(recipe().optimizer.batch_size, BadRowsAre::NEW);
    if (!count) return LossTotal();
    if (*count == 0) {
      if (!excess_ && !request.reason()) excess_ = bad_rows_.judge_whole_input(total_.rows);
      if (excess_) throw Error(*excess_);
      if (const std::optional<std::string>& reason = request.reason()) throw StreamStopped{*reason};
      return std::nullopt;
    }
    LossTotal learnt{*count, std::accumulate(batch_.weights.begin(), batch_.weights.end(), 0.0)};
    Position after = position_;
    advance(after, batch_);
    learnt.loss = model_->learn(batch_);
    rows_.skip(*count);
    position_ = std::move(after);
    total_ = total_ + learnt;
    update_report();
    tell_loss_if_due();
    return learnt;
  }

  void end_epoch(const LossTotal& /*total*/) override { position_.epochs_done = 1; }

  void tell_notes() override {
    messenger.notes(rows_.take_notes());
    bad_rows_.tell_count();
  }

  std::optional<Scores> score_test_rows() override {
    return options.test.empty() ? std::nullopt : std::optional(model_->score(options.test));
  }

 private:
  /// Bad rows among those that the saved run has learnt from are OLD, and are not counted again.
  enum class BadRowsAre { NEW, OLD, UNDECIDED };

  io::Task task() const { return rows_.schema().task(); }

  /// Fills `batch_` with the next rows, and returns their number, or nothing if they have yet to arrive. Once the run
  /// must stop, it gives only the rows that could not be read again: those that have been taken from a pipe.
  std::optional<int64_t> look_for(int64_t count, BadRowsAre bad_rows) {
    if (excess_) count = rows_.has_pipe() ? std::min(count, rows_before_excess_ - position_.rows_done) : 0;
    if (request.reason()) rows_.stop();
    if (count <= 0 || (request.reason() && !rows_.has_pipe())) return 0;
    bool has_rows = false;
    std::exception_ptr failure;
    try {
      has_rows = rows_.peek(count, batch_);
    } catch (...) {
      failure = std::current_exception();
    }
    // This comes second, because the same signal may have ended the pipe's writer in the middle of a row.
    if (request.has_just_come() || meets_too_many(count, bad_rows)) return std::nullopt;
    if (failure) std::rethrow_exception(failure);
    return has_rows ? std::optional(std::ssize(batch_.labels)) : std::nullopt;
  }

  int64_t wait_for(int64_t count, BadRowsAre bad_rows) {
    while (true) {
      if (const std::optional<int64_t> found = look_for(count, bad_rows)) return *found;
    }
  }

  /// Deals with the bad rows among the next `count` good ones. Returns true if one of them is one too many.
  bool meets_too_many(int64_t count, BadRowsAre bad_rows) {
    // An input of nothing but bad rows must not wait for ever to be compared with the last.
    constexpr size_t kMostUndecided = 10'000;
    if (excess_) return false;
    for (io::SkippedRow& row : rows_.take_bad_rows(count)) undecided_.push_back(std::move(row));
    if (bad_rows == BadRowsAre::OLD) undecided_.clear();
    if (bad_rows == BadRowsAre::UNDECIDED && undecided_.size() < kMostUndecided) return false;
    for (; !undecided_.empty() && !excess_; undecided_.pop_front()) {
      if (bad_rows == BadRowsAre::NEW && undecided_.front().rows_before >= position_.rows_done + count) break;
      excess_ = bad_rows_.add(undecided_.front());
      rows_before_excess_ = bad_rows == BadRowsAre::NEW ? undecided_.front().rows_before : 0;
      record.report.bad_rows = bad_rows_.count();
      // The rows that are left are few, and would be lost.
      if (request.reason()) excess_.reset();
    }
    return excess_.has_value();
  }

  /// Compares the start of the input with that of the saved run, and waits no longer than it takes to see them differ.
  /// Returns nothing if no row comes.
  std::optional<bool> starts_as_before() {
    const int64_t compared = std::min(kFirstRows, position_.rows_done);
    for (int64_t count = 1;; count = std::min(2 * count, compared)) {
      const int64_t rows = wait_for(count, BadRowsAre::UNDECIDED);
      if (rows == 0) return std::nullopt;
      Position seen;
      advance(seen, batch_);
      if (rows >= compared) return seen.first_rows == position_.first_rows;
      const bool has_marks = !position_.row_marks.empty();
      if (has_marks && !position_.row_marks.starts_with(seen.row_marks)) return false;
      if (rows < count) return has_marks;
    }
  }

  /// If the input is that of the saved run, moves past the rows that the model has had.
  void skip_learnt_rows() {
    const std::optional<bool> is_same = position_.rows_done > 0 ? starts_as_before() : std::nullopt;
    // After an input with no rows, the next run must still know the rows of the one before.
    if (!is_same) return;
    if (!*is_same) {
      messenger.info(fmt::format("going on from {} with other rows", options.resume));
      position_ = {.epochs = 1};
      return;
    }
    Position seen{.epochs = 1};
    while (wait_for(std::min(kFirstRows, position_.rows_done - seen.rows_done), BadRowsAre::OLD) > 0) {
      advance(seen, batch_);
      rows_.skip(std::ssize(batch_.labels));
    }
    if (seen.rows_done < position_.rows_done && request.reason()) return;
    if (seen.rows != position_.rows)
      throw Error(fmt::format("{} starts with the rows that {} has learnt from, but {}; give only the new rows",
                              io::name_of_files(options.data), options.resume,
                              seen.rows_done < position_.rows_done ? "ends sooner" : "goes on with others"));
    messenger.note(fmt::format("{} has learnt from the first {} of this input, so those are skipped", options.resume,
                               io::counted(position_.rows_done, "row")));
    position_ = seen;
  }

  void update_report() {
    count_keys();
    record.report.bad_rows = bad_rows_.count();
    record.statistics.ranks[0].examples = total_.rows;
    if (total_.weight > 0) record.report.progressive = total_.scores(task());
  }

  /// Each time the rows double, and later at even distances.
  void tell_loss_if_due() {
    if (total_.rows - told_.rows < std::clamp<int64_t>(told_.rows, 1 << 14, 1 << 22)) return;
    const LossTotal recent{total_.rows - told_.rows, total_.weight - told_.weight, total_.loss - told_.loss};
    messenger.info(fmt::format("  {} rows: {}; the last {}: {}; {}", total_.rows, total_.scores(task()).describe(),
                               recent.rows, recent.scores(task()).describe(), io::counted(*record.report.keys, "key")));
    told_ = total_;
    tell_notes();
  }

  io::RowStream rows_;
  std::unique_ptr<StreamLearner> model_;
  io::Batch batch_;
  /// Of this run's rows, and of those up to the last message.
  LossTotal total_;
  LossTotal told_;

  BadRows bad_rows_{options.max_bad_share.value_or(kDefaultMaxBadShare), messenger};
  /// Bad rows that have been read, and are yet to be counted or dropped.
  std::deque<io::SkippedRow> undecided_;
  /// Set once there are too many bad rows: the message, and how many good rows come before the last of them.
  std::optional<std::string> excess_;
  int64_t rows_before_excess_ = 0;
};

}  // namespace

std::unique_ptr<BatchSource> open_stream(const RunContext& context, const ModelArchive* resumed) try {
  if (!context.options.test.empty()) io::files_to_stream(context.options.test);
  return std::make_unique<StreamSource>(context, resumed);
} catch (const io::MissingLabelError& error) {
  throw OptionError(error.what());
}

}  // namespace lacuna::models
