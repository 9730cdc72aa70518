// A keyed table's keys as they were at one moment, for a thread that collects them while training goes on.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/store/key_index.h"
#include "graph/store/slot_set.h"

namespace lacuna::detail {

/// A key, as files and messages hold it.
struct KeyRecord {
  int64_t key = 0;
  /// What the table's clock showed just after the key was last seen.
  int64_t last_step = 0;
  /// For a key that waits for admission, how many steps have held it. It is 0 for a key that has a row.
  int64_t count = 0;
};

/// The lists of keys that a file holds.
struct KeyLists {
  /// What a delta says besides its keys.
  struct Losses {
    /// The keys that have lost their rows. Some may be back.
    std::vector<int64_t> gone{};
    /// Every waiting key up to this age has been forgotten.
    Age forgotten_waiting{};
    /// The table's clock at the last save.
    int64_t since = 0;
  };

  int64_t idle_steps = 0;
  /// Without these, the lists replace all the table's keys.
  std::optional<Losses> losses{};
  /// For each listed row.
  std::span<int64_t> keys{};
  std::span<int64_t> last_steps{};
  std::vector<KeyRecord> waiting{};
};

class KeptKeys {
 public:
  /// `known` has the idle steps and the losses. The indexes must last until `collect` returns false.
  KeptKeys(const KeyIndex& rows, const KeyIndex& waiting, SlotSet listed, int64_t clock, KeyLists known);

  // Call these under the Store's Writer, before an entry is touched or erased. Several threads may keep rows at once.
  void keep_row(const KeyIndex::Entry& entry);
  void keep_waiting(const KeyIndex::Entry& entry);
  /// Goes through a thousandth of the keys, under any of the Store's locks. Returns false once all have been collected.
  bool collect();
  /// Stops the collecting, under any of the Store's locks.
  void abandon() { next_segment_ = KeyIndex::kSegments; }

  /// Call it once, when all have been collected. The rows are in the order of their slots, and borrow this object. The
  /// other lists ascend.
  KeyLists take_lists();

  const SlotSet slots;

 private:
  const KeyIndex& rows_;
  const KeyIndex& waiting_;
  const int64_t clock_;
  /// For each word of `slots`, and for their end.
  std::vector<uint32_t> rows_before_{0};
  std::optional<GrowingBuffer> columns_;
  /// A last step is one too large, so that 0 marks a row that has yet to be collected. A key may wait twice.
  KeyLists lists_;
  size_t next_segment_ = 0;
};

}  // namespace lacuna::detail
