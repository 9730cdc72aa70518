// Which rows of a table have changed: since it was last saved or loaded, and since a recent step.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "graph/store/slot_set.h"
#include "graph/system/buffer.h"
#include "graph/system/message.h"

namespace lacuna::detail {

class KeptRows;

/// The table's optimizer state shares it. Each of its two records costs nothing until it is started, and every slot
/// counts as changed until then.
class ChangedRows {
 public:
  /// Call these two before the rows are written. Several threads may call `add` at once.
  void add(std::span<const int64_t> slots);
  void add_all() {
    keep_all();
    count_all();
  }
  /// These two are `add` in halves, between which its cache misses pass. `is_alone` says that no other thread adds.
  void before_writing(std::span<const int64_t> slots);
  void after_writing(std::span<const int64_t> slots, bool is_alone);
  /// These two are `add_all` in halves, each of which may be needed alone.
  void keep_all();
  void count_all() {
    bits_.reset();
    add_all_to_recent();
  }

  /// From now on, `kept` is told of the rows that are about to be written.
  void keep_for(std::shared_ptr<KeptRows> kept) { kept_ = std::move(kept); }
  /// Hold the result while the table's memory moves.
  std::unique_lock<std::mutex> lock_memory() const;

  /// Lets the records that have been started hold so many slots.
  void grow_to(int64_t slots);

  // The changes since the last save take one bit for each slot.
  void restart(int64_t slots);
  bool has_all() const { return !bits_; }
  bool has(int64_t slot) const {
    return has_all() || (word_of(slot).load(std::memory_order_relaxed) >> slot % 64 & 1) != 0;
  }
  SlotSet slots_below(int64_t end) const;
  /// The size of that set, or a few more.
  int64_t count_below(int64_t end) const;
  /// These two copy the bits of the first `used` slots to another replica.
  void write(int64_t used, Message& message) const;
  void read(int64_t slots, Reader& message);

  // The recent changes take one byte for each slot.
  /// Changes from now on count as made at `time`, which never goes back.
  void set_time(int64_t time, int64_t slots);
  void add_all_to_recent() { all_changed_at_ = time_; }
  /// Those of the first `used` slots that were changed at `time` or later, and a few more. Nothing stands for all.
  std::optional<std::vector<int64_t>> since(int64_t time, int64_t used) const;

 private:
  void mark(std::span<const int64_t> slots, bool is_alone);
  std::atomic_ref<uint64_t> word_of(int64_t slot) const {
    return std::atomic_ref(reinterpret_cast<uint64_t*>(bits_->data())[slot / 64]);
  }

  std::shared_ptr<KeptRows> kept_;
  std::optional<GrowingBuffer> bits_;
  /// For each slot, the period of its last change. Periods are numbered from 1 to 255, and then from 1 again.
  std::optional<GrowingBuffer> stamps_;
  int64_t time_ = 0;
  int64_t all_changed_at_ = 0;
};

}  // namespace lacuna::detail
