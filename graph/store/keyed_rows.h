// Which row of memory, or slot, each key of a keyed table has. The table and its optimizer state use the same slots.
//
// A step changes the keys only in its write stage. Before that, it reads a key that it is going to admit from a scratch
// slot, which no Reader can reach.
//
// The memory grows with the slots, and may then move. That happens only while the Readers are kept out, and never while
// a kernel runs.
#pragma once

#include <lacuna/graph/op.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/sources.h"
#include "graph/store/changed_rows.h"
#include "graph/store/kept_keys.h"
#include "graph/store/key_index.h"
#include "graph/store/layout.h"
#include "graph/system/per_thread.h"
#include "graph/system/ranks.h"

namespace lacuna::detail {

class KeyedRows {
 public:
  /// The slot of every key that has no row. It holds zeros, and is never updated.
  static constexpr int64_t kNoRow = 0;

  /// What a table needs of its Store.
  struct Home {
    /// The lock that Readers and the Writer take.
    ReadWriteLock& lock;
    /// Counts the times that memory may have moved.
    int64_t& moves;
    /// How many ranks draw on the same memory.
    int processes;
  };

  KeyedRows(const Variable& table, std::string name, ChangedRows& changed, Home home);

  const Variable& table() const { return table_; }
  const std::string& name() const { return name_; }
  ChangedRows& changed_rows() const { return changed_; }
  /// How many slots the memory of the table, and of each of its states, has room for.
  int64_t capacity() const { return capacity_; }
  int64_t used_slots() const { return next_scratch_; }
  /// Unlike `used_slots`, this leaves out the scratch slots.
  int64_t slots_in_use() const { return first_unused_; }
  int64_t size() const { return rows_.size(); }
  /// Adds the table's memory first, and later that of each state, with room for `capacity` slots. The keys that have
  /// rows get initial state.
  void add_memory(const Variable& variable, RowMemory memory);

  /// Sets `slots[i]` to the slot that a lookup reads for `keys[i]`, or to -1 for padding. Any number of threads may
  /// call it.
  void resolve(std::span<const int64_t> keys, std::optional<int64_t> padding, bool is_training, int64_t* slots);

  /// The key in each slot that is in use, or -1 if the slot has no row.
  std::vector<int64_t> keys_by_slot() const;

  // A training step calls these in order, under the Updater. The last two also need the Writer. With `owners`, the
  // table is sharded, and the function is collective.
  void begin_step(int64_t steps_done, uint64_t seed, bool updates_table);
  /// Makes room for scratch slots, before `resolve` is given so many keys.
  void expect_lookups(int64_t keys);
  /// Says how many distinct keys the step's gradient has on this rank.
  void expect(int64_t keys) { expected_ = keys; }
  /// Throws if the step has more keys than the table may hold.
  void require_room(const Ranks* owners);
  /// Counts the distinct keys as seen in this step, admits those that are due, and returns their slots.
  std::span<const int64_t> admit(const Kernel& kernel, std::span<const int64_t> keys);
  /// Forgets the keys that have expired, and then the oldest past the limits.
  void evict(const Ranks* owners);

  // These two are in ascending order of the keys.
  std::vector<KeyRecord> rows() const;
  std::vector<KeyRecord> waiting() const;
  /// All the keys or, if possible, only the changes since `restart_changes`.
  std::shared_ptr<KeptKeys> keys_now(bool prefers_changes, int64_t step_count) const;
  /// From now on, `kept` is told of the keys that are about to change.
  void keep_for(std::shared_ptr<KeptKeys> kept) { kept_ = std::move(kept); }
  void restart_changes(int64_t step_count);

  /// The table's clock is the Runtime's step count, less these steps, which did not update the table.
  int64_t idle_steps() const { return idle_steps_; }
  /// How many of the keys have rows.
  int64_t count_present(std::span<const int64_t> keys) const;

  /// Throws unless there is room for so many more rows. It needs the Updater, and must not be called under the Writer.
  void require_slots(int64_t count);

  /// Adds the keys and their slots, so that `read` can give another replica the same.
  void write(Message& message) const;

  // The rest needs the Writer.
  /// Like `require_slots`.
  void make_room(int64_t count);
  void read(Reader& message);
  /// Adds a key or replaces its record. A new row has initial optimizer state, and the caller must write its weights.
  void put(const KeyRecord& record);
  void remove(int64_t key);
  void forget_waiting(Age through);
  void clear();
  void set_idle_steps(int64_t steps) { idle_steps_ = steps; }

 private:
  struct Member {
    const Variable* variable;
    RowMemory memory;
  };

  const Table::KeyOptions& options() const { return *table_.keys; }
  /// The slots that so many more rows need. Throws if the table or the machine cannot hold them.
  int64_t slots_with(int64_t count);
  /// Needs the Writer.
  void grow_to(int64_t slots);
  /// Keeps the Readers out by itself, if the memory has to grow.
  void lock_and_grow_to(int64_t slots);
  /// Call it before a change that `kept_` cannot follow.
  void finish_keeping();
  void erase_waiting(int64_t key);
  bool is_due(int64_t key) const;
  int64_t add_row(int64_t key, int64_t step);
  void initialise(const Member& member, int64_t slot, int64_t key, uint64_t seed) const;
  void forget(const KeyIndex& index, const Age& age);
  void evict_past(KeyIndex& index, int64_t limit, int64_t now, const Ranks* owners);

  const Variable& table_;
  const std::string name_;
  ChangedRows& changed_;
  const Home home_;
  std::shared_ptr<KeptKeys> kept_;
  std::vector<Member> members_;
  int64_t capacity_ = 1;

  /// A value is a slot.
  KeyIndex rows_;
  /// A value is a count.
  KeyIndex waiting_;
  /// No row has had a slot from here on.
  int64_t first_unused_ = 1;
  std::vector<uint32_t> free_slots_;
  int64_t idle_steps_ = 0;
  /// The keys that have lost their rows since `restart_changes`. It is whole unless every row counts as changed.
  std::vector<int64_t> gone_;
  Age forgotten_waiting_;
  int64_t clock_at_restart_ = 0;
  /// The machine had room for so many slots when it was last asked.
  int64_t checked_slots_ = 0;

  // These are about the training step that is running. `step_` is the clock after it.
  int64_t step_ = 0;
  uint64_t seed_ = 0;
  bool admits_ = false;
  std::atomic<int64_t> next_scratch_ = 1;
  int64_t expected_ = 0;
  std::vector<int64_t> slots_;
};

}  // namespace lacuna::detail
