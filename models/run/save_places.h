// Where a run saves its model before it has finished.
#pragma once

#include <lacuna/distributed/world.h>
#include <lacuna/models/training.h>

#include <optional>
#include <string>

#include "io/checkpoint/writer_lock.h"
#include "models/file/model_archive.h"
#include "models/run/messages.h"

namespace lacuna::models {

inline constexpr std::string_view kUnfinishedEnding = ".unfinished";

/// An unfinished model goes to `options.out` only if it takes no other run's work away there. Otherwise it goes beside
/// that path, with ".unfinished" added. Every path is empty if `options.out` is.
class SavePlaces {
 public:
  /// It is collective, so that all ranks use rank 0's answer. `resumed` may be null.
  SavePlaces(const TrainOptions& options, const ModelArchive* resumed, const distributed::World& world);

  /// Keeps other runs away from the place beside `options.out`, and says if this run may replace a model there.
  void claim(const detail::GroupMember* member, const Messenger& messenger);

  /// For a run with epochs. A stream's checkpoints are its result, so those always go to `options.out`.
  const std::string& for_checkpoints() const { return checkpoints_; }
  /// For a run that stops early.
  const std::string& for_stopping() const { return stopping_; }
  /// From now on, a run that stops replaces the model that it has saved at `path`.
  void saved_at(const std::string& path) { stopping_ = path; }

 private:
  std::string out_;
  std::string checkpoints_;
  std::string stopping_;
  bool replaces_another_ = false;
  std::optional<io::WriterLock> lock_;
};

}  // namespace lacuna::models
