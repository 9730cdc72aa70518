// The loop of every run. It takes steps from a BatchSource, and saves, stops and reports on the way. A run can be saved
// after any step, and resumed there.
#pragma once

#include <optional>
#include <string>

#include "io/checkpoint/chain_writer.h"
#include "models/run/batch_source.h"
#include "models/run/stop_signals.h"

namespace lacuna::models {

class TrainingRun final : RunContext, io::Saved {
 public:
  TrainingRun(const RunContext& context, BatchSource& source) : RunContext(context), source_(source) {}

  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;
  ~TrainingRun() override;

  /// Trains, scores and saves the model. If the run ends early, this saves the model if it can, and throws.
  void run();

 private:
  const Runtime& runtime() const override { return source_.trainer().runtime(); }
  io::SafetensorsContents extras(io::Extent extent) override;
  bool can_follow(const io::Archive& full_save) const override;

  int64_t steps() const { return runtime().step_count(); }
  void learn();
  void run_epoch();
  /// Logs the mean loss of the steps since the last call.
  void log_loss();
  /// Saves or stops, if either is due.
  void pause(bool has_stepped);
  void finish();

  io::ChainWriter& writer_for(const std::string& path);
  /// Where the unfinished model goes now.
  const std::string& unfinished_path() const;
  /// Gives up the checkpoint that is under way, and saves one plain file or folder.
  void save_whole(const std::string& path);
  void save_finished();
  std::string how_to_go_on(const std::string& path) const;
  /// Saves the unfinished model, and returns a text that tells the user how to go on.
  std::string save_unfinished();
  /// Saves a model that cannot be trusted, under a name that no good model has. Returns the run's error message.
  std::string set_model_aside(const std::string& cause, const char* suffix);
  void save_after_losses();
  /// The cause, and how far the run has come.
  std::string with_progress(const std::string& cause) const;
  /// On any other rank than 0, it throws with the cause that rank 0 gives.
  void await_leader() const;
  [[noreturn]] void stop(const std::string& cause);

  BatchSource& source_;
  const bool is_stream_ = source_.recipe().optimizer.is_for_stream;
  /// Whether this run has taken a step, not counting a trial's.
  bool has_learnt_ = false;
  LossTotal unlogged_;

  StopSignals signals_{*this};

  /// The schema of the last save, or else of the start of the run.
  io::Schema saved_schema_ = source_.schema();
  /// Only a rank that saves has one.
  std::optional<io::ChainWriter> writer_;
};

}  // namespace lacuna::models
