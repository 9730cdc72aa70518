// The model of a run's best epoch so far. It waits in a file, so it takes no memory, and a resumed run finds it again.
#pragma once

#include <memory>
#include <string>

#include "models/run/batch_source.h"

namespace lacuna::models {

/// Where a run that saves its model or its checkpoints at `model` keeps its best epoch. Empty for a pipe or no path.
std::string best_epoch_path(const std::string& model);

class BestEpoch {
 public:
  /// If the run has no path for it, the file lies under TMPDIR, and goes with this object.
  explicit BestEpoch(const RunContext& run);
  BestEpoch(const BestEpoch&) = delete;
  BestEpoch& operator=(const BestEpoch&) = delete;
  ~BestEpoch();

  const std::string& path() const { return path_; }
  /// Brings the best epoch of the run that saved `model` at `position` to `path`.
  void take_over(const std::string& model, const Position& position) const;
  std::unique_ptr<ModelArchive> open(const Position& position) const { return open(path_, position); }

 private:
  std::unique_ptr<ModelArchive> open(const std::string& path, const Position& position) const;

  const RunContext& run_;
  std::string path_;
  std::string temporary_folder_;
};

}  // namespace lacuna::models
