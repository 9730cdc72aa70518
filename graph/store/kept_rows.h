// A table's rows as they were at one moment, for a thread that reads them while training goes on. Most rows are read
// where they lie. A row is copied only if it is about to be written before that thread has come to it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "graph/store/layout.h"
#include "graph/store/slot_set.h"

namespace lacuna::detail {

/// The memory for the copies, which a Store uses again for each snapshot. One snapshot at a time may have it.
class CopyRoom {
 public:
  /// The first step of a save takes a page for each stripe, and has to wait for that memory.
  static constexpr int64_t kPageBytes = 1 << 11;

  /// Waits for the last snapshot to leave.
  void enter();
  /// From now on, writers wait while the copies take more than this.
  void set_limit(int64_t bytes);
  void leave();
  void wait_until_left();

  /// False in a forked child, where nobody will read the copies.
  bool is_in_use() const;
  void wait_for_room();
  std::byte* take_page();
  /// The reader calls it now and then, so that the writers seldom wait for new memory.
  void stock_up();
  void give_back(std::span<std::byte* const> pages);

 private:
  template <class Condition>
  void wait(const Condition& condition);

  void add_slab(Buffer slab);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Buffer> slabs_;
  std::vector<std::byte*> free_pages_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> limit_ = 0;
  /// The process that has the snapshot, or 0. A forked child must not wait for its parent's thread.
  std::atomic<int> process_ = 0;
};

class KeptRows {
 public:
  /// `members` are the table and its optimizer states. `room` must last until `release`.
  KeptRows(std::vector<RowMemory> members, SlotSet slots, CopyRoom& room);

  const SlotSet& slots() const { return slots_; }
  /// Gives the sink one member's rows in the plain form, in the order of their slots. Once a row may have been written,
  /// each member can be read only once.
  void read(size_t member, const std::function<void(std::span<const std::byte>)>& sink);
  /// Nothing more will be read.
  void release();

  /// Call these before the rows are written. Several threads may call them at once.
  void keep(std::span<const int64_t> slots);
  void keep_all();
  /// Hold this while the memory moves.
  std::mutex& memory_lock() { return memory_lock_; }

 private:
  /// For each copied row, its place in the stripe and then its stored bytes.
  struct Copies {
    std::vector<std::byte*> pages{};
    int64_t bytes = 0;
    bool is_read = false;
  };
  class StripeLock;

  std::atomic_ref<uint64_t> uncopied(int64_t slot) {
    return std::atomic_ref(uncopied_.words[slot / SlotSet::kWordBits]);
  }
  std::span<Copies> copies_of(int64_t stripe) { return {&copies_[stripe * members_.size()], members_.size()}; }
  /// These need the stripe's lock.
  void copy(int64_t slot);
  void append(Copies& copies, const std::byte* bytes, int64_t count);
  /// Writes the stripe's stored rows to `out`, and returns how many there are.
  int64_t read_stripe(size_t member, int64_t stripe, std::byte* out);
  void put_in_copies(const Copies& copies, int64_t stripe, int64_t row_bytes, std::byte* out) const;

  const std::vector<RowMemory> members_;
  const SlotSet slots_;
  CopyRoom& room_;
  /// A stripe is 2^stripe_bits_ consecutive slots, which share a lock and are read together.
  const int stripe_bits_;
  const int64_t stripes_ = ceil_div(slots_.end(), int64_t{1} << stripe_bits_);
  std::vector<std::atomic_flag> locks_ = std::vector<std::atomic_flag>(stripes_);
  std::vector<Copies> copies_ = std::vector<Copies>(stripes_ * members_.size());
  /// The slots that have not been copied, and that some member has yet to read.
  SlotSet uncopied_ = slots_;
  std::atomic<bool> is_released_ = false;
  std::mutex memory_lock_;
};

}  // namespace lacuna::detail
