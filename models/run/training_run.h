// The loop of every run. It takes steps from a BatchSource, and saves, stops and reports on the way. A run can be saved
// after any step, and resumed there.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "models/run/batch_source.h"
#include "models/run/save_places.h"

namespace lacuna::models {

class TrainingRun : RunContext {
 public:
  TrainingRun(const RunContext& context, BatchSource& source, SavePlaces& places)
      : RunContext(context), source_(source), places_(places) {}

  /// Trains, scores and saves the model. If the run ends early, this saves the model if it can, and throws.
  void run();

 private:
  using Clock = std::chrono::steady_clock;

  int64_t steps() const { return source_.trainer().runtime().step_count(); }
  void learn();
  void run_epoch();
  /// Logs the mean loss of the steps since the last call.
  void log_loss();
  /// Saves or stops, if either is due.
  void pause(bool has_stepped);
  void finish();

  void save(const std::string& path, bool prefers_delta);
  /// Saves the unfinished model, and returns a text that tells the user how to go on.
  std::string save_unfinished();
  /// Saves a model that cannot be trusted, under a name that no good model has. Returns the run's error message.
  std::string set_model_aside(const std::string& cause, const char* suffix);
  void save_after_losses();
  [[noreturn]] void stop(const std::string& cause);

  BatchSource& source_;
  SavePlaces& places_;
  const bool is_stream_ = source_.recipe().optimizer.is_for_stream;
  /// A stream's checkpoints are its result.
  const std::string checkpoints_ = is_stream_ ? options.out : places_.for_checkpoints();
  /// Whether this run has taken a step, not counting a trial's.
  bool has_learnt_ = false;
  LossTotal unlogged_;

  // These describe the last save, or else the start of the run.
  std::optional<int64_t> saved_step_;
  bool has_unsaved_steps_ = false;
  Clock::time_point saved_at_ = Clock::now();
  io::Schema saved_schema_ = source_.schema();
};

}  // namespace lacuna::models
