// One rank's part of one save, which a thread of its own writes while training goes on.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "graph/store/snapshot.h"
#include "io/checkpoint/archive.h"
#include "io/write_once.h"

namespace lacuna::io {

struct SaveState {
  /// LOST says that the writer has given up through no fault of the save.
  enum Stage : char { WRITING = 'w', HAS_SHARD = 's', SAVED = 'd', FAILED = 'f', NOT_FINITE = 'n', LOST = 'l' };

  Stage stage = WRITING;
  /// The checksum of the shard or of the save, or else the error.
  std::string text{};
};

class BackgroundSave {
 public:
  struct Target {
    /// The full save of the chain, and this file or folder.
    std::string model{};
    std::string path{};
    /// Whether the save is a folder, and whether `path` is one already.
    bool is_folder = false;
    bool was_folder = false;
    detail::Shard shard{};
    /// Set if the ranks are groups.
    std::optional<WriteTurn> turn{};
  };

  /// `snapshot` must be detached. Only rank 0's `extras` count. `tell` is called on the new thread. Rank 0 of a folder
  /// with shards tells HAS_SHARD, and then waits for `name_shards`. The other ranks end with HAS_SHARD.
  BackgroundSave(Target target, std::unique_ptr<detail::Snapshot> snapshot, SafetensorsContents extras,
                 std::function<void(const SaveState&)> tell);
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;
  /// Gives the save up, unless it is about to take the old one's place.
  ~BackgroundSave();

  void name_shards(std::vector<std::string> checksums);

 private:
  struct GivenUp {};

  SaveState write();
  /// Reads each tensor once.
  void stage(AtomicFile& file, SafetensorsContents& contents) const;
  std::vector<std::string> await_shards();
  void run();

  const Target target_;
  std::unique_ptr<detail::Snapshot> snapshot_;
  SafetensorsContents whole_;
  const std::function<void(const SaveState&)> tell_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> is_given_up_ = false;
  std::vector<std::string> shards_;
  std::thread thread_{&BackgroundSave::run, this};
};

}  // namespace lacuna::io
