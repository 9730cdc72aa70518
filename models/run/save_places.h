// Where a run saves its model before it has finished, and where it looks for its own earlier work.
#pragma once

#include <lacuna/distributed/world.h>
#include <lacuna/models/training.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/checkpoint/writer_lock.h"
#include "models/file/model_archive.h"
#include "models/run/messages.h"

namespace lacuna::models {

inline constexpr std::string_view kUnfinishedEnding = ".unfinished";

/// An unfinished model goes to `options.out` only if it takes no other run's work away there. Otherwise it goes beside
/// that path, with ".unfinished" added. Every path is empty if `options.out` is.
class SavePlaces {
 public:
  /// It is collective, so that all ranks use rank 0's answer. It removes what killed jobs have left. `resumed` may be
  /// null.
  SavePlaces(const TrainOptions& options, const ModelArchive* resumed, const distributed::World& world);

  /// Keeps other runs away from the place beside `options.out`, and says if this run may replace a model there.
  void claim(const detail::GroupMember* member, const Messenger& messenger);

  /// With `continue_`, returns this run's own work, to which its saves then go. Null if there is none. Throws if the
  /// run would replace a model for which `difference` returns a text.
  std::unique_ptr<ModelArchive> take_up(
      const std::function<std::optional<std::string>(const ModelArchive&)>& difference);

  const std::string& for_checkpoints() const { return checkpoints_; }
  /// For a run that stops early, and has no checkpoint.
  const std::string& for_stopping() const { return stopping_; }

 private:
  std::string out_;
  std::string checkpoints_;
  std::string stopping_;
  bool replaces_another_ = false;
  /// With `continue_`, the models at the places, apart from the resumed one. That of the checkpoints comes first.
  std::vector<std::unique_ptr<ModelArchive>> candidates_;
  std::optional<io::WriterLock> lock_;
};

}  // namespace lacuna::models
