// Keeping one path up to date with a model that is being trained. It decides when to save and whether as a delta, and
// keeps the ranks in step. docs/checkpoints.md gives the rules.
#pragma once

#include <lacuna/io/checkpoint.h>

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "io/checkpoint/background_save.h"
#include "io/checkpoint/meetings.h"
#include "io/checkpoint/variables.h"
#include "io/checkpoint/writer_lock.h"

namespace lacuna::io {

/// What a ChainWriter saves. The Runtime may be another one in each call.
class Saved {
 public:
  virtual ~Saved() = default;
  virtual const Runtime& runtime() const = 0;
  /// All that a file holds besides the variables. What it borrows must last until the save has ended.
  virtual SafetensorsContents extras(Extent extent) = 0;
  /// False if something has changed that only a full save holds.
  virtual bool can_follow(const Archive& full_save) const = 0;
};

/// If the tables are sharded, every function is collective. One thread must make all the calls.
class ChainWriter {
 public:
  struct Options {
    std::optional<int64_t> every_steps{};
    std::optional<double> every_seconds{};
    /// Writes deltas even where a full save would cost about the same.
    bool prefers_deltas = false;
  };

  ChainWriter(std::string path, const Options& options) : path_(std::move(path)), options_(options) {}

  /// Call it after each step, and now and then while no step comes. Begins a save if one is due. Throws if the save
  /// that was under way has failed.
  void pause(Saved& saved, bool has_stepped);
  /// Saves the present state, and returns when that is on the disk.
  void save(Saved& saved);
  /// Waits for the save that is under way, if there is one.
  void wait(const Runtime& runtime);
  /// Gives up the save that is under way, and lets other saves go to the path. It is not collective.
  void close(const Runtime& runtime);

  const std::string& path() const { return path_; }
  /// The step count of the last save that is known to be on the disk.
  std::optional<int64_t> saved_step() const { return saved_step_; }
  bool has_begun_a_save() const { return saves_ > 0; }
  /// Whether this process is writing now.
  bool is_writing() const { return own_part_ != nullptr; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Plan;
  /// The save that is under way.
  struct Pending {
    int64_t step = 0;
    /// The process that writes for this group.
    int writer = 0;
    bool has_named_shards = false;
  };

  /// Holds a meeting, at which the save under way moves on. Returns true if rank 0's clock asks for a save.
  bool meet(const Runtime& runtime);
  SaveState state_of_pending(const Company& company);
  void tell(const Noticeboard* board, int64_t save, const SaveState& state);
  void end_pending(const Runtime& runtime, const SaveState& end);
  Plan plan(Saved& saved, bool is_urgent);
  Plan own_plan(Saved& saved, const Company& company) const;
  SafetensorsContents extras(Saved& saved, const Plan& plan) const;
  void begin(Saved& saved);
  void note_begun(const Plan& plan);

  const std::string path_;
  const Options options_;
  std::optional<WriterLock> lock_;
  Meetings meetings_{"saving", path_};

  int64_t saves_ = 0;
  bool is_small_ = true;
  bool is_owed_ = false;
  bool has_unsaved_steps_ = false;
  Clock::time_point begun_at_ = Clock::now();
  std::optional<int64_t> saved_step_;
  std::optional<Pending> pending_;

  /// What this process's thread has told last. The members of a group tell each other instead.
  std::mutex mutex_;
  SaveState state_;
  std::atomic<bool> has_news_ = false;
  std::unique_ptr<BackgroundSave> own_part_;
};

}  // namespace lacuna::io
