// The course of a run: a trial that finds the number of epochs, then those epochs. It can be saved after any step, and
// taken up there. The batches depend only on the seed and the position, so every rank makes the same ones.
#pragma once

#include <optional>

#include "tools/cli/model_file.h"
#include "tools/cli/report.h"
#include "tools/cli/trainer.h"

namespace lacuna::cli {

class Course {
 public:
  /// It keeps `report` up to date, so that a failed run's tells how far it came.
  Course(const TrainOptions& options, const io::Dataset& data, const Cluster& cluster, const ModelFile* resumed,
         Report& report);

  const Recipe& recipe() const { return recipe_; }
  const LabelStatistics& labels() const { return labels_; }
  Trainer& trainer() { return *trainer_; }

  /// Throws, having saved, if it is interrupted or a coded run loses too many workers.
  void run();
  void save(const std::string& path);

 private:
  void take_up(const ModelFile& file);
  void start_afresh(int64_t epochs);
  bool is_held_out(int64_t row) const;
  bool can_hold_out() const;
  void run_trial();
  /// Returns the mean loss.
  double run_epoch(const std::string& title);
  void after_step();
  /// Returns what to tell the user.
  std::string save_unfinished();

  const TrainOptions& options_;
  const io::Dataset& data_;
  const Cluster& cluster_;
  Report& report_;
  LabelStatistics labels_;
  Recipe recipe_;
  Position position_;
  std::optional<Trainer> trainer_;
  /// Whether `--out` is this run's own to replace with an unfinished model.
  bool owns_out_;
};

}  // namespace lacuna::cli
