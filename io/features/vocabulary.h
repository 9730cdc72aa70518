// Distinct byte strings, numbered from 0 in the order they were first added.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/system/prefetch.h"

namespace lacuna::io {

/// Holds each text once, in one buffer, at a cost of 40 to 72 bytes beside the text.
class Vocabulary {
 public:
  /// One place of the hash table. Packed models store these, so docs/file-formats.md specifies them.
  struct Slot {
    uint32_t hash = 0;
    /// kUnseen if the place is free.
    int32_t number = kUnseen;
    /// The text itself if it is short, as most ids are. Comparing with this copy saves two cache misses.
    uint64_t packed = 0;
  };

  struct Arrays {
    /// Text i lies in `bytes` from `offsets[i]` to `offsets[i + 1]`.
    std::string_view bytes;
    std::span<const int64_t> offsets;
    /// Open addressing: the size is a power of two, and at least half of the places are free.
    std::span<const Slot> slots;
  };

  Vocabulary() = default;
  /// Borrows arrays that `owner` keeps alive, such as those of a mapped file. The arrays are copied before a text is
  /// added.
  Vocabulary(const Arrays& arrays, std::shared_ptr<const void> owner) : borrowed_(arrays), owner_(std::move(owner)) {}

  /// Hashed and packed models depend on this function, so it is the same in every run and version.
  static uint32_t hash(std::string_view text);

  /// Adds the text if it is new, and returns its number. Throws at 2^31 texts.
  int32_t add(std::string_view text) { return add(text, hash(text)); }
  int32_t add(std::string_view text, uint32_t text_hash) {
    const size_t slot = slot_of(text, text_hash);
    return slots()[slot].number != kUnseen ? slots()[slot].number : insert(slot, text, text_hash);
  }
  /// The text's number, or kUnseen.
  int32_t find(std::string_view text) const { return find(text, hash(text)); }
  int32_t find(std::string_view text, uint32_t text_hash) const { return slots()[slot_of(text, text_hash)].number; }
  void prefetch(uint32_t text_hash) const { detail::prefetch(&slots()[text_hash & (slots().size() - 1)]); }

  int32_t size() const { return static_cast<int32_t>(arrays().offsets.size() - 1); }
  std::string_view operator[](int32_t number) const {
    const Arrays all = arrays();
    return {all.bytes.data() + all.offsets[number], static_cast<size_t>(all.offsets[number + 1] - all.offsets[number])};
  }
  Arrays arrays() const { return owner_ ? borrowed_ : Arrays{bytes_, offsets_, slots_}; }

 private:
  static constexpr uint64_t kNotPacked = ~uint64_t{0};

  /// Packs a short text into one integer, or returns kNotPacked. Two packed texts are equal only if the texts are.
  static uint64_t pack(std::string_view text) {
    if (text.empty()) return 0;
    if (text.size() > sizeof(uint64_t) || text.back() == 0) return kNotPacked;
    uint64_t packed = 0;
    if (text.size() == sizeof packed) {
      std::memcpy(&packed, text.data(), sizeof packed);
    } else {
      for (size_t i = text.size(); i-- > 0;) packed = packed << 8 | static_cast<unsigned char>(text[i]);
    }
    return packed;
  }

  std::span<const Slot> slots() const { return arrays().slots; }
  /// The slot that holds the text, or the free one where it belongs.
  size_t slot_of(std::string_view text, uint32_t text_hash) const {
    const uint64_t packed = pack(text);
    const std::span<const Slot> all = slots();
    for (size_t at = text_hash;; ++at) {
      const Slot& slot = all[at &= all.size() - 1];
      if (slot.number == kUnseen) return at;
      if (slot.packed == packed && (packed != kNotPacked || (slot.hash == text_hash && (*this)[slot.number] == text)))
        return at;
    }
  }
  int32_t insert(size_t slot, std::string_view text, uint32_t text_hash);

  std::string bytes_;
  std::vector<int64_t> offsets_{0};
  std::vector<Slot> slots_{2};
  /// If `owner_` is set, these arrays are used in place of the three above.
  Arrays borrowed_{};
  std::shared_ptr<const void> owner_;
};

}  // namespace lacuna::io
