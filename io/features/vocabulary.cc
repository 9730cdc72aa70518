#include "io/features/vocabulary.h"

#include <lacuna/graph/error.h>
#include <xxhash.h>

#include <limits>
#include <utility>

namespace lacuna::io {

uint32_t Vocabulary::hash(std::string_view text) {
  return static_cast<uint32_t>(XXH3_64bits(text.data(), text.size()));
}

int32_t Vocabulary::insert(size_t slot, std::string_view text, uint32_t text_hash) {
  if (size() == std::numeric_limits<int32_t>::max())
    throw Error("a feature has 2^31 distinct values, which is past the limit; use {.hash_rows}");
  if (const std::shared_ptr<const void> owner = std::exchange(owner_, nullptr)) {
    bytes_ = borrowed_.bytes;
    offsets_.assign(borrowed_.offsets.begin(), borrowed_.offsets.end());
    slots_.assign(borrowed_.slots.begin(), borrowed_.slots.end());
  }
  slots_[slot] = {text_hash, size(), pack(text)};
  bytes_ += text;
  offsets_.push_back(std::ssize(bytes_));
  if (static_cast<size_t>(size()) > slots_.size() / 2) {
    for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (old.number == kUnseen) continue;
      size_t free = old.hash;
      while (slots_[free &= slots_.size() - 1].number != kUnseen) ++free;
      slots_[free] = old;
    }
  }
  return size() - 1;
}

}  // namespace lacuna::io
