// One caller's memory for running an Executable.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <array>
#include <deque>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "graph/runtime/distribution.h"
#include "graph/runtime/executable.h"
#include "graph/runtime/frame.h"
#include "graph/runtime/scheduler.h"
#include "graph/runtime/tile_runner.h"
#include "graph/store/store.h"
#include "graph/system/buffer.h"

namespace lacuna::detail {

/// A Workspace holds the values of one call. Its memory is planned for the largest batches that it has seen.
class Workspace {
 public:
  /// The Executable's variables must have values. The Executable and the Store must outlive the Workspace.
  Workspace(const Executable& executable, const Store::Reader& store);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  bool updates(const KeyedRows& table) const { return updated_tables_.contains(&table); }
  /// Throws if a feed is given twice, or if one that the program needs is missing.
  void require_feeds(std::span<const Feed> feeds);
  /// Gets ready for one call. `shares` has at least one Share for each subset of the program, and `call` is the same
  /// for all of them.
  void prepare(std::span<const Share> shares, const Call& call);
  /// Call it between `prepare` and `compute` in a training step, whose lookups may read keys that have no rows yet.
  void make_room_for_new_keys(const Store::Updater& /*lock*/) const;
  /// The first stage of a step: it computes every fetch and gradient and makes every check, and changes no variable.
  void compute(const Store::Reader& store, DistributedStep* distributed) {
    follow_moves(store);
    compute_.run(frames_, threads_, distributed);
  }
  /// The second stage: it updates the variables, and cannot fail.
  void write(const Store::Reader& store, const Store::Writer& /*lock*/) {
    follow_moves(store);
    write_.run(frames_, threads_, nullptr);
  }

  /// These are valid from `compute` until the next `prepare` or `write`.
  const Slot& fetched(size_t fetch) const { return slots_[executable_.program.fetches[fetch]]; }
  std::span<const Slot> slots() const { return slots_; }

  /// Where the last call's examples stood among those of all ranks.
  const BatchShare& place() const { return environments_[0].share; }
  int64_t planned_bytes() const { return planned_bytes_; }

 private:
  /// A keyed table, or its optimizer state.
  struct KeyedVariable {
    Executable::VariableUse use;
    /// The slots that it has room for, and the row width.
    std::array<int64_t, 2> shape{};
  };

  /// Points the slots of keyed variables at their memory, if that may have moved.
  void follow_moves(const Store::Reader& store);
  void attach_feeds(std::span<const Share> shares);
  /// For each ragged axis that a region cuts, the most ids in one bag.
  Bindings longest_bags(std::span<const Share> shares) const;
  void resize(std::span<const Share> shares, int threads);
  void replan(Bindings capacity, const Bindings& needed, int threads);

  const Executable& executable_;
  /// One for each subset.
  std::vector<Environment> environments_;
  std::vector<Slot> slots_;
  std::vector<const Slot*> frame_inputs_;
  std::vector<Frame> frames_;
  /// One for each Region.
  std::deque<TileRunner> tile_runners_;
  std::vector<NodeId> regions_;
  /// The lengths of each of the Executable's shape groups in this call.
  std::vector<std::vector<int64_t>> group_lengths_;
  std::vector<KeyedVariable> keyed_variables_;
  /// What `Store::Reader::moves` was when their slots were last set.
  int64_t moves_ = -1;
  std::unordered_set<const KeyedRows*> updated_tables_;
  /// For each keyed table that is read, how many keys its lookups have at the capacity.
  std::vector<std::pair<KeyedRows*, int64_t>> most_keys_;
  /// Null if the nodes are to run in order on the calling thread.
  const Threads* threads_ = nullptr;

  bool planned_ = false;
  bool sized_ = false;
  Bindings capacity_;
  int64_t planned_bytes_ = 0;
  /// What all the values would take at the capacity if none reused another's memory.
  double demanded_bytes_ = 0;
  Buffer memory_;
  Scheduler compute_;
  Scheduler write_;
  /// The ops of the feeds that this call was given.
  std::vector<const Op*> fed_;
};

}  // namespace lacuna::detail
