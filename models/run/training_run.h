// The epochs of a run. A trial first finds the number of epochs, and the model then trains for that many on every row.
// A run can be saved after any step, and resumed there. The batches depend only on the seed and the position, so every
// rank makes the same batches.
#pragma once

#include <optional>

#include "models/file/model_archive.h"
#include "models/run/examples.h"
#include "models/run/run_record.h"
#include "models/run/save_places.h"

namespace lacuna::models {

class TrainingRun {
 public:
  /// The run keeps `record` up to date, so that the report of a failed run tells how far the run came.
  TrainingRun(const TrainOptions& options, Examples& examples, const Cluster& cluster, ModelArchive* resumed,
              SavePlaces& places, const Messenger& messenger, RunRecord& record);

  const Recipe& recipe() const { return recipe_; }
  Trainer& trainer() { return *trainer_; }

  /// Runs the epochs. If the run is interrupted, or a coded run loses too many ranks, this saves the model if it can,
  /// and throws.
  void run();
  Scores score(Examples::Part part);
  /// Saves the finished model to `options.out`, and removes this run's checkpoint if that lies beside it.
  void save_finished();

 private:
  void save(const std::string& path);
  void resume(ModelArchive& file);
  void load(const ModelArchive& file);
  void start_afresh(int64_t epochs);
  void new_trainer();
  HoldOut hold_out() const { return {recipe_.seed, examples_.size()}; }
  void run_trial();
  /// Returns the mean loss.
  double run_epoch();
  void after_step();
  void stop_if_asked();
  /// Leaves this process's group, which may go on without it. It throws when the job has ended.
  [[noreturn]] void retire(const std::string& cause);
  void save_after_losses();
  /// Saves the unfinished model, and returns a text that tells the user how to go on.
  std::string save_unfinished();

  const TrainOptions& options_;
  Examples& examples_;
  const Cluster& cluster_;
  const Messenger& messenger_;
  RunRecord& record_;
  SavePlaces& places_;
  Recipe recipe_;
  Position position_;
  std::optional<Trainer> trainer_;
  bool has_checkpoint_ = false;
};

}  // namespace lacuna::models
