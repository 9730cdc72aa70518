#include "io/schema/vocabulary.h"

#include <lacuna/graph/error.h>
#include <sys/mman.h>
#include <xxhash.h>

#include <bit>
#include <limits>
#include <new>
#include <utility>

namespace lacuna::io {

uint32_t Vocabulary::hash(std::string_view text) {
  return static_cast<uint32_t>(XXH3_64bits(text.data(), text.size()));
}

uint64_t Vocabulary::wide_hash(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

void* Vocabulary::allocate_slots(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  // The size is a power of two, and so a multiple of the alignment.
  void* const memory = bytes < kHugePage ? std::malloc(bytes) : std::aligned_alloc(kHugePage, bytes);
  if (memory == nullptr) throw std::bad_alloc();
  if (bytes >= kHugePage) ::madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

int32_t Vocabulary::insert(size_t slot, Query query) {
  if (size() == std::numeric_limits<int32_t>::max())
    throw Error("a feature has 2^31 distinct values, which is past the limit; use {.hash_rows}");
  if (const std::shared_ptr<const void> owner = std::exchange(owner_, nullptr)) {
    bytes_ = borrowed_.bytes;
    offsets_.assign(borrowed_.offsets.begin(), borrowed_.offsets.end());
    slots_.assign(borrowed_.slots.begin(), borrowed_.slots.end());
  }
  slots_[slot] = {query.hash, size(), query.packed};
  if (query.packed != kNotPacked)
    query.text =
        std::string_view(reinterpret_cast<const char*>(&query.packed), (71 - std::countl_zero(query.packed)) / 8);
  bytes_ += query.text;
  offsets_.push_back(std::ssize(bytes_));
  if (static_cast<size_t>(size()) > slots_.size() / 2) {
    for (const Slot& old : std::exchange(slots_, Slots(2 * slots_.size()))) {
      if (old.number == kUnseen) continue;
      size_t free = old.hash;
      while (slots_[free &= slots_.size() - 1].number != kUnseen) ++free;
      slots_[free] = old;
    }
  }
  return size() - 1;
}

}  // namespace lacuna::io
