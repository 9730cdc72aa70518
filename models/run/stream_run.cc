#include "models/run/stream_run.h"

#include <fmt/format.h>
#include <lacuna/io/picture.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <deque>
#include <numeric>

#include "graph/random.h"
#include "io/parse/block_pipeline.h"
#include "io/parse/streaming.h"
#include "io/rows/reading.h"
#include "io/rows/row_stream.h"
#include "io/text/byte_layer.h"
#include "models/run/bad_rows.h"
#include "models/run/stop_request.h"
#include "models/tabular/labelled_rows.h"
#include "models/tabular/stream_model.h"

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

/// The losses of some rows, each from before the model learnt from it.
struct LossTotal {
  double mean() const { return weight > 0 ? loss / weight : 0; }
  Scores scores(io::Task task) const {
    return {.task = task, .examples = rows, .loss = task == io::Task::REGRESSION ? std::sqrt(mean()) : mean()};
  }

  int64_t rows = 0;
  double weight = 0;
  double loss = 0;
};

class StreamRun {
 public:
  StreamRun(const TrainOptions& options, io::RowStream& rows, const ModelArchive* resumed, const Cluster& cluster,
            SavePlaces& places, StopRequest& request, RunRecord& record)
      : options_(options),
        rows_(rows),
        request_(request),
        record_(record),
        places_(places),
        model_(options, rows, resumed, cluster, messenger_, position_) {
    position_.epochs = 1;
    position_.epochs_done = 0;
  }

  void run() {
    messenger_.info(fmt::format("{} model of up to {}; {} at rate {:.3g} in batches of {}", recipe_.model.name(),
                                io::counted(*recipe_.model.keys.max_rows, "key"), recipe_.optimizer.name(),
                                recipe_.optimizer.learning_rate, recipe_.optimizer.batch_size));
    if (!options_.graph.empty()) io::save_picture(model_.trainer().step_graph(), options_.graph);
    if (!options_.trace.empty())
      record_.profile.emplace(model_.trainer().runtime(),
                              ProfileOptions{options_.trace_steps.value_or(ProfileOptions().steps)});
    saved_steps_ = steps();
    update_report();
    learn_or_save();

    position_.epochs_done = record_.report.epochs = 1;
    tell_notes();
    options_.out.empty() ? messenger_.note("the model is not saved; use {.out} to keep it") : save(options_.out);
    request_.rethrow_failure();
    if (!options_.test.empty()) record_.report.test = model_.score(options_.test);
    if (!options_.graph.empty() && record_.profile && total_.rows > 0)
      io::save_picture(model_.trainer().step_graph(), options_.graph, {.profile = record_.profile});
    if (record_.report.progressive) messenger_.result("progressive", *record_.report.progressive);
    if (record_.report.test) messenger_.result("test", *record_.report.test);
    request_.rethrow_failure();
  }

 private:
  using Clock = std::chrono::steady_clock;
  /// Bad rows among those that the saved run has learnt from are OLD, and are not counted again.
  enum class BadRowsAre { NEW, OLD, UNDECIDED };

  int64_t steps() { return model_.trainer().runtime().step_count(); }
  io::Task task() const { return rows_.schema().task(); }

  /// Learns to the end of the input. On any other way out, it saves the model and throws.
  void learn_or_save() {
    std::optional<std::string> cause;
    try {
      cause = learn();
    } catch (const NonFiniteError& error) {
      if (total_.rows == 0) throw;
      // The weights may have been growing for some steps.
      throw NonFiniteError(set_model_aside(error.what(), ".diverged"));
    } catch (const io::DamagedDataError& error) {
      if (total_.rows == 0) throw;
      throw Error(set_model_aside(fmt::format("{}, so rows that were learnt may be wrong", error.what()), ".damaged"));
    } catch (const std::exception& error) {
      if (total_.rows == 0) throw;
      cause = cause_of(error);
    } catch (...) {
      if (total_.rows > 0 && !options_.out.empty()) save(places_.for_stopping());
      throw;
    }
    if (cause) stop(*cause + "; stopped");
    if (request_.reason()) stop("stopped by " + *request_.reason());
  }

  /// Returns why there were too many bad rows, if there were.
  std::optional<std::string> learn() {
    rows_.start(model_.limits());
    if (!options_.resume.empty()) skip_learnt_rows();
    messenger_.progress({.epoch = 1});
    while (wait_for(recipe_.optimizer.batch_size, BadRowsAre::NEW) > 0) learn_batch();
    if (!excess_ && !request_.reason()) excess_ = bad_rows_.judge_whole_input(total_.rows);
    if (excess_ && total_.rows == 0) throw Error(*excess_);
    return excess_;
  }

  /// Fills `batch_` with the next rows, and returns their number. Meanwhile it saves when that is due. Once the run
  /// must stop, it gives only the rows that could not be read again: those that have been taken from a pipe.
  int64_t wait_for(int64_t count, BadRowsAre bad_rows) {
    for (bool has_rows = false; !has_rows;) {
      if (excess_) count = rows_.has_pipe() ? std::min(count, rows_before_excess_ - position_.rows_done) : 0;
      if (request_.reason()) rows_.stop();
      if (count <= 0 || (request_.reason() && !rows_.has_pipe())) return 0;
      std::exception_ptr failure;
      try {
        has_rows = rows_.peek(count, batch_);
      } catch (...) {
        failure = std::current_exception();
      }
      // This comes second, because the same signal may have ended the pipe's writer in the middle of a row.
      if (request_.has_just_come() || meets_too_many(count, bad_rows)) {
        has_rows = false;
        continue;
      }
      if (failure) std::rethrow_exception(failure);
      if (options_.checkpoint_seconds && steps() > saved_steps_ &&
          std::chrono::duration<double>(Clock::now() - saved_at_).count() >= *options_.checkpoint_seconds)
        checkpoint();
    }
    return std::ssize(batch_.labels);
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
      record_.report.bad_rows = bad_rows_.count();
      // The rows that are left are few, and would be lost.
      if (request_.reason()) excess_.reset();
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
      messenger_.info(fmt::format("going on from {} with other rows", options_.resume));
      position_ = {.epochs = 1};
      return;
    }
    Position seen{.epochs = 1};
    while (wait_for(std::min(kFirstRows, position_.rows_done - seen.rows_done), BadRowsAre::OLD) > 0) {
      advance(seen, batch_);
      rows_.skip(std::ssize(batch_.labels));
    }
    if (seen.rows_done < position_.rows_done && request_.reason()) return;
    if (seen.rows != position_.rows)
      throw Error(fmt::format("{} starts with the rows that {} has learnt from, but {}; give only the new rows",
                              io::name_of_files(options_.data), options_.resume,
                              seen.rows_done < position_.rows_done ? "ends sooner" : "goes on with others"));
    messenger_.note(fmt::format("{} has learnt from the first {} of this input, so those are skipped", options_.resume,
                                io::counted(position_.rows_done, "row")));
    position_ = seen;
  }

  void learn_batch() {
    const int64_t count = std::ssize(batch_.labels);
    const double weight = std::accumulate(batch_.weights.begin(), batch_.weights.end(), 0.0);
    Position after = position_;
    advance(after, batch_);
    total_.loss += model_.learn(batch_);
    rows_.skip(count);
    position_ = std::move(after);
    total_.rows += count;
    total_.weight += weight;
    update_report();
    messenger_.progress({.epoch = 1, .rows_done = total_.rows, .loss = total_.mean()});
    tell_loss_if_due();
    if (options_.checkpoint_every && steps() % *options_.checkpoint_every == 0) checkpoint();
  }

  void update_report() {
    record_.report.steps = steps();
    record_.report.keys = model_.trainer().runtime().row_count(model_.trainer().model().weights);
    record_.report.bad_rows = bad_rows_.count();
    record_.statistics.ranks[0].examples = total_.rows;
    if (total_.weight > 0) record_.report.progressive = total_.scores(task());
  }

  /// Each time the rows double, and later at even distances.
  void tell_loss_if_due() {
    if (total_.rows - told_.rows < std::clamp<int64_t>(told_.rows, 1 << 14, 1 << 22)) return;
    const LossTotal recent{total_.rows - told_.rows, total_.weight - told_.weight, total_.loss - told_.loss};
    messenger_.info(fmt::format("  {} rows: {}; the last {}: {}; {}", total_.rows, total_.scores(task()).describe(),
                                recent.rows, recent.scores(task()).describe(),
                                io::counted(*record_.report.keys, "key")));
    told_ = total_;
    tell_notes();
  }

  void tell_notes() {
    messenger_.notes(rows_.take_notes());
    bad_rows_.tell_count();
  }

  void checkpoint() {
    tell_notes();
    save(options_.out);
  }

  /// Saves a model that cannot be trusted, under a name that no good model has. Returns the run's error message.
  std::string set_model_aside(const std::string& cause, const char* suffix) {
    tell_notes();
    if (options_.out.empty()) return cause;
    const std::string path = options_.out + suffix;
    try {
      model_.save(path, position_, false);
    } catch (const Error& also) {
      return fmt::format("{}; also {}", cause, also.what());
    }
    const std::string checkpoint =
        has_saved_ ? fmt::format("; {} holds this run's step {}, so check it too", options_.out, saved_steps_) : "";
    return fmt::format("{}; the model of step {} is in {}{}", cause, steps(), path, checkpoint);
  }

  [[noreturn]] void stop(const std::string& cause) {
    tell_notes();
    const std::string text =
        fmt::format("{} after step {} and {}", cause, steps(), io::counted(position_.rows_done, "row"));
    if (options_.out.empty()) throw Error(text + "; there was no {.out} to save to");
    try {
      save(places_.for_stopping());
    } catch (const Error& error) {
      throw Error(fmt::format("{}; also {}", text, error.what()));
    }
    throw Error(fmt::format("{}; to go on, add {{.resume}} {}", text, places_.for_stopping()));
  }

  void save(const std::string& path) {
    if (model_.save(path, position_, options_.deltas))
      messenger_.note(fmt::format("{} is saved whole and its deltas go, so a server must load it again", path));
    places_.saved_at(path);
    has_saved_ = true;
    saved_steps_ = steps();
    saved_at_ = Clock::now();
  }

  const TrainOptions& options_;
  io::RowStream& rows_;
  StopRequest& request_;
  const Messenger& messenger_ = request_.messenger();
  RunRecord& record_;
  SavePlaces& places_;
  Position position_;
  StreamModel model_;
  const Recipe& recipe_ = model_.recipe();
  io::Batch batch_;
  /// Of this run's rows, and of those up to the last message.
  LossTotal total_;
  LossTotal told_;

  BadRows bad_rows_{options_.max_bad_share.value_or(kDefaultMaxBadShare), messenger_};
  /// Bad rows that have been read, and are yet to be counted or dropped.
  std::deque<io::SkippedRow> undecided_;
  /// Set once there are too many bad rows: the message, and how many good rows come before the last of them.
  std::optional<std::string> excess_;
  int64_t rows_before_excess_ = 0;

  bool has_saved_ = false;
  int64_t saved_steps_ = 0;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace

void train_on_stream(const TrainOptions& options, std::unique_ptr<ModelArchive> resumed, const Cluster& cluster,
                     SavePlaces& places, const Messenger& messenger, RunRecord& record) try {
  if (!options.test.empty()) io::files_to_stream(options.test);
  // Reading is the smaller part of the work. Its threads sleep whenever they are ahead, so training keeps all of its
  // own.
  const int threads = options.threads == 0 ? detail::default_thread_count() : options.threads;
  io::SchemaOptions reading = schema_options(options);
  reading.threads = std::max(1, threads / 3);

  StopRequest request(messenger);
  const auto should_stop = [&] {
    request.has_just_come();
    return request.reason().has_value();
  };
  // The command holds its signals back from the first call on, so that call comes before any row is read.
  should_stop();
  std::optional<io::RowStream> rows;
  try {
    resumed ? rows.emplace(options.data, resumed->schema, reading.threads)
            : rows.emplace(options.data, reading, should_stop);
  } catch (const Error& error) {
    if (!should_stop()) throw;
    throw Error(
        fmt::format("stopped by {} before there were rows to make a model of: {}", *request.reason(), error.what()));
  }
  if (!resumed) {
    request.messenger().notes(rows->take_notes());
    request.messenger().rows({"the start of " + io::name_of_files(options.data)}, std::ssize(rows->first_rows().labels),
                             rows->schema());
  }
  StreamRun run(options, *rows, resumed.get(), cluster, places, request, record);
  resumed.reset();
  run.run();
} catch (const io::MissingLabelError& error) {
  throw OptionError(error.what());
}

}  // namespace lacuna::models
