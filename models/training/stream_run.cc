#include "models/training/stream_run.h"

#include <fmt/format.h>
#include <lacuna/io/picture.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "graph/random.h"
#include "io/features/block_pipeline.h"
#include "io/features/reading.h"
#include "io/features/row_stream.h"
#include "models/serving/scoring.h"
#include "models/training/labelled_rows.h"

namespace lacuna::models {
namespace {

/// A resumed run takes its input for the saved run's if so many rows at the start are the same.
constexpr int64_t kFirstRows = 1'000;
constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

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
    if (++position.rows_done <= kFirstRows) position.first_rows = position.rows;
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
            const Messenger& messenger, RunRecord& record)
      : options_(options), rows_(rows), messenger_(messenger), record_(record) {
    if (resumed == nullptr) {
      recipe_ = new_recipe();
    } else {
      read_recipe(*resumed, recipe_, position_);
      revise_recipe(options, rows.schema(), kEndless, position_, recipe_);
    }
    position_.epochs = 1;
    position_.epochs_done = 0;
    trainer_.emplace(recipe_, rows.schema(), cluster);
    if (resumed == nullptr) return;
    resumed->load(trainer_->runtime(), resumed->schema, {});
  }

  void run() {
    messenger_.info(fmt::format("{} model of up to {}; {} at rate {:.3g} in batches of {}", recipe_.model.name(),
                                io::counted(*recipe_.model.keys.max_rows, "key"), recipe_.optimizer.name(),
                                recipe_.optimizer.learning_rate, recipe_.optimizer.batch_size));
    if (!options_.graph.empty()) io::save_picture(trainer_->step_graph(), options_.graph);
    if (!options_.trace.empty())
      record_.profile.emplace(trainer_->runtime(),
                              ProfileOptions{options_.trace_steps.value_or(ProfileOptions().steps)});
    saved_steps_ = steps();
    update_report();
    if (!options_.resume.empty()) skip_learnt_rows();
    messenger_.progress({.epoch = 1});
    while (wait_for(recipe_.optimizer.batch_size) > 0) learn_batch();
    messenger_.notes(rows_.take_notes());

    position_.epochs_done = record_.report.epochs = 1;
    options_.out.empty() ? messenger_.note("the model is not saved; use {.out} to keep it") : save(options_.out);
    if (!options_.test.empty()) record_.report.test = score_test_rows();
    if (!options_.graph.empty() && record_.profile && total_.rows > 0)
      io::save_picture(trainer_->step_graph(), options_.graph, {.profile = record_.profile});
    if (record_.report.progressive) messenger_.result("progressive", *record_.report.progressive);
    if (record_.report.test) messenger_.result("test", *record_.report.test);
  }

 private:
  using Clock = std::chrono::steady_clock;

  int64_t steps() { return trainer_->runtime().step_count(); }
  io::Task task() const { return rows_.schema().task(); }

  Recipe new_recipe() {
    while (!rows_.peek(rows_.fitted_rows(), batch_)) {
    }
    const auto count = static_cast<double>(batch_.labels.size());
    LabelStatistics labels(rows_.schema(), batch_.labels, batch_.weights);
    if (labels.mean_weight == 0) throw Error(fmt::format("the weight of each of the first {} rows is 0", count));
    // The other class is yet to come.
    if (task() == io::Task::BINARY) labels.mean = std::clamp(labels.mean, 0.5 / count, 1 - 0.5 / count);
    const std::vector<float>& weights = batch_.bag_weights;
    const double squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
    Recipe recipe = labelled_recipe(options_, rows_.schema(), labels, squares / count, kEndless);
    recipe.mean_weight = labels.mean_weight;
    return recipe;
  }

  /// Fills `batch_` with the next rows, and returns their number. Meanwhile it saves when that is due, or asked for.
  int64_t wait_for(int64_t count) {
    for (bool has_rows = false; !has_rows;) {
      keep_model_on_error([&] { has_rows = rows_.peek(count, batch_); });
      // This comes second, because the same signal may have ended the pipe's writer in the middle of a row.
      if (const std::optional<std::string> reason = messenger_.stop_reason()) stop("stopped by " + *reason);
      if (options_.checkpoint_seconds && steps() > saved_steps_ &&
          std::chrono::duration<double>(Clock::now() - saved_at_).count() >= *options_.checkpoint_seconds)
        save(options_.out);
    }
    return std::ssize(batch_.labels);
  }

  /// If the input is that of the saved run, moves past the rows that the model has had.
  void skip_learnt_rows() {
    Position seen{.epochs = 1};
    wait_for(std::min(kFirstRows, position_.rows_done));
    advance(seen, batch_);
    // After an input with no rows, the next run must still know the rows of the one before.
    if (seen.rows_done == 0) return;
    if (seen.first_rows != position_.first_rows) {
      messenger_.info(fmt::format("going on from {} with other rows", options_.resume));
      position_ = {.epochs = 1};
      return;
    }
    messenger_.note(fmt::format("{} has learnt from the first {} of this input, so those are skipped", options_.resume,
                                io::counted(position_.rows_done, "row")));
    rows_.skip(seen.rows_done);
    while (wait_for(std::min(kFirstRows, position_.rows_done - seen.rows_done)) > 0) {
      advance(seen, batch_);
      rows_.skip(std::ssize(batch_.labels));
    }
    if (seen.rows == position_.rows) return;
    throw Error(fmt::format("{} starts with the rows that {} has learnt from, but {}; give only the new rows",
                            io::name_of_files(options_.data), options_.resume,
                            seen.rows_done < position_.rows_done ? "ends sooner" : "goes on with others"));
  }

  void learn_batch() {
    const int64_t count = std::ssize(batch_.labels);
    const double weight = std::accumulate(batch_.weights.begin(), batch_.weights.end(), 0.0);
    // A row of the last, short batch counts no more than any other.
    const double full_weight = recipe_.mean_weight * static_cast<double>(recipe_.optimizer.batch_size);
    Position after = position_;
    advance(after, batch_);
    keep_model_on_error([&] {
      total_.loss += full_weight * trainer_->step(labelled_feeds(trainer_->objective(), recipe_, full_weight, batch_));
    });
    rows_.skip(count);
    position_ = after;
    total_.rows += count;
    total_.weight += weight;
    update_report();
    messenger_.progress({.epoch = 1, .rows_done = total_.rows, .loss = total_.mean()});
    tell_loss_if_due();
    if (options_.checkpoint_every && steps() % *options_.checkpoint_every == 0) save(options_.out);
  }

  void update_report() {
    record_.report.steps = steps();
    record_.report.keys = trainer_->runtime().row_count(trainer_->model().weights);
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
  }

  /// A bad row or a refused step changes nothing, so the model is worth saving. A model that has diverged is not.
  template <class Work>
  void keep_model_on_error(const Work& work) try {
    work();
  } catch (const NonFiniteError&) {
    throw;
  } catch (const Error& error) {
    if (total_.rows == 0) throw;
    stop(fmt::format("{}; stopped", error.what()));
  }

  [[noreturn]] void stop(const std::string& cause) {
    const std::string text =
        fmt::format("{} after step {} and {}", cause, steps(), io::counted(position_.rows_done, "row"));
    if (options_.out.empty()) throw Error(text + "; there was no {.out} to save to");
    try {
      save(unfinished_path_);
    } catch (const Error& error) {
      throw Error(fmt::format("{}; also {}", text, error.what()));
    }
    throw Error(fmt::format("{}; to go on, add {{.resume}} {}", text, unfinished_path_));
  }

  void save(const std::string& path) {
    if (save_stream_model(path, trainer_->runtime(), rows_.schema(), recipe_, position_, options_.deltas))
      messenger_.note(fmt::format("{} is saved whole and its deltas go, so a server must load it again", path));
    unfinished_path_ = path;
    saved_steps_ = steps();
    saved_at_ = Clock::now();
  }

  Scores score_test_rows() {
    const Model& model = trainer_->model();
    const Step forward = trainer_->runtime().compile({model.outputs});
    ScoreKeeper keeper(task(), recipe_.model.scale);
    io::RowStream test(options_.test, rows_.schema(), options_.threads);
    for (const int64_t count = scoring_batch_size(recipe_.model, rows_.schema());;) {
      if (!test.peek(count, batch_)) continue;
      if (batch_.labels.empty()) break;
      const Result result = forward(model.feeds(batch_));
      require_finite_outputs(result.tensor(model.outputs).values);
      keeper.add(result.tensor(model.outputs).values, batch_.labels, batch_.weights);
      test.skip(std::ssize(batch_.labels));
    }
    if (keeper.total_weight() == 0) throw Error(io::name_of_files(options_.test) + ": no row has a weight above 0");
    return keeper.finish();
  }

  const TrainOptions& options_;
  io::RowStream& rows_;
  const Messenger& messenger_;
  RunRecord& record_;
  Recipe recipe_;
  Position position_;
  std::optional<Trainer> trainer_;
  io::Batch batch_;
  /// Of this run's rows, and of those up to the last message.
  LossTotal total_;
  LossTotal told_;

  std::string unfinished_path_ = unfinished_path(options_);
  int64_t saved_steps_ = 0;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace

void train_on_stream(const TrainOptions& options, std::unique_ptr<ModelArchive> resumed, const Cluster& cluster,
                     const Messenger& messenger, RunRecord& record) try {
  if (!options.test.empty()) io::files_to_stream(options.test);
  // Reading is the smaller part of the work. Its threads sleep whenever they are ahead, so training keeps all of its
  // own.
  const int threads = options.threads == 0 ? detail::default_thread_count() : options.threads;
  io::SchemaOptions reading = schema_options(options);
  reading.threads = std::max(1, threads / 3);

  io::RowStream rows =
      resumed ? io::RowStream(options.data, resumed->schema, reading.threads) : io::RowStream(options.data, reading);
  if (!resumed) {
    messenger.notes(rows.take_notes());
    messenger.rows({"the start of " + io::name_of_files(options.data)}, rows.fitted_rows(), rows.schema());
  }
  StreamRun run(options, rows, resumed.get(), cluster, messenger, record);
  resumed.reset();
  run.run();
} catch (const io::MissingLabelError& error) {
  throw OptionError(error.what());
}

}  // namespace lacuna::models
