// Which rows of a table have changed since it was last saved or loaded.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>

#include "graph/system/buffer.h"

namespace lacuna::detail {

/// One bit for each slot, which the table's optimizer state shares. Until the first `restart` it costs nothing, and
/// every slot counts as changed.
class ChangedRows {
 public:
  void restart(int64_t slots) {
    bits_ = reserve_zeros((slots / 64 + 1) * int64_t{sizeof(uint64_t)}, "a list of changed rows");
  }
  void add_all() { bits_.reset(); }
  /// Several threads may call it at once.
  void add(std::span<const int64_t> slots) {
    for (const int64_t slot : has_all() ? std::span<const int64_t>() : slots) {
      // Most rows are marked already, and reading leaves the cache line shared between the cores.
      if (!has(slot)) word_of(slot).fetch_or(uint64_t{1} << slot % 64, std::memory_order_relaxed);
    }
  }

  bool has_all() const { return bits_ == nullptr; }
  bool has(int64_t slot) const {
    return has_all() || (word_of(slot).load(std::memory_order_relaxed) >> slot % 64 & 1) != 0;
  }

 private:
  std::atomic_ref<uint64_t> word_of(int64_t slot) const {
    return std::atomic_ref(reinterpret_cast<uint64_t*>(bits_.get())[slot / 64]);
  }

  std::shared_ptr<std::byte> bits_;
};

}  // namespace lacuna::detail
