// Distinct byte strings, numbered from 0 in the order they were first added.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/system/prefetch.h"
#include "io/text/text.h"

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
  /// The same hash with all its 64 bits, of which `hash` is the low half.
  static uint64_t wide_hash(std::string_view text);

  /// What a search needs to know of a text.
  struct Query {
    /// `pack(text)`.
    uint64_t packed;
    uint32_t hash;
    /// It is read only if the text is not packed.
    std::string_view text;
  };
  static Query query(std::string_view text) { return {pack(text), hash(text), text}; }

  static constexpr uint64_t kNotPacked = ~uint64_t{0};
  /// Packs a short text into one integer, or returns kNotPacked. Two packed texts are equal only if the texts are.
  static uint64_t pack(std::string_view text) {
    if (text.empty()) return 0;
    return text.size() > sizeof(uint64_t) || text.back() == 0 ? kNotPacked : as_word(text);
  }

  /// Adds the text if it is new, and returns its number. Throws at 2^31 texts.
  int32_t add(std::string_view text) { return add(query(text)); }
  int32_t add(const Query& query) {
    const Slot& slot = slot_of(query);
    return slot.number != kUnseen ? slot.number : insert(&slot - slots().data(), query);
  }
  /// The text's number, or kUnseen.
  int32_t find(std::string_view text) const { return find(query(text)); }
  int32_t find(const Query& query) const { return slot_of(query).number; }
  void prefetch(uint32_t text_hash) const { detail::prefetch(&slots()[text_hash & (slots().size() - 1)]); }

  int32_t size() const { return static_cast<int32_t>(arrays().offsets.size() - 1); }
  std::string_view operator[](int32_t number) const {
    const Arrays all = arrays();
    return {all.bytes.data() + all.offsets[number], static_cast<size_t>(all.offsets[number + 1] - all.offsets[number])};
  }
  Arrays arrays() const { return owner_ ? borrowed_ : Arrays{bytes_, offsets_, slots_}; }

 private:
  /// Puts a large hash table on huge pages, since every search goes to another part of it.
  template <class T>
  struct OnHugePages {
    using value_type = T;
    T* allocate(size_t count) { return static_cast<T*>(allocate_slots(count * sizeof(T))); }
    void deallocate(T* memory, size_t /*count*/) { std::free(memory); }
    bool operator==(const OnHugePages&) const = default;
  };
  using Slots = std::vector<Slot, OnHugePages<Slot>>;
  static void* allocate_slots(size_t bytes);

  std::span<const Slot> slots() const { return owner_ ? borrowed_.slots : slots_; }
  /// The slot that holds the text, or the free one where it belongs.
  const Slot& slot_of(const Query& query) const {
    const std::span<const Slot> all = slots();
    for (size_t at = query.hash;; ++at) {
      const Slot& slot = all[at & (all.size() - 1)];
      if (slot.number == kUnseen) return slot;
      if (slot.packed == query.packed &&
          (query.packed != kNotPacked || (slot.hash == query.hash && (*this)[slot.number] == query.text)))
        return slot;
    }
  }
  int32_t insert(size_t slot, Query query);

  std::string bytes_;
  std::vector<int64_t> offsets_{0};
  Slots slots_{2};
  /// If `owner_` is set, these arrays are used in place of the three above.
  Arrays borrowed_{};
  std::shared_ptr<const void> owner_;
};

}  // namespace lacuna::io
