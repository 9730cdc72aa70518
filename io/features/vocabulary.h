// Distinct byte strings, numbered from 0 in the order they were first added.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::io {

/// Holds each text once, in one buffer, at a cost of 40 to 72 bytes beside the text.
class Vocabulary {
 public:
  /// It is the same in every run and version, since hashed models go by it.
  static uint32_t hash(std::string_view text);

  /// The text's number, old or new. Throws at 2^31 texts.
  int32_t add(std::string_view text) { return add(text, hash(text)); }
  int32_t add(std::string_view text, uint32_t text_hash) {
    const size_t slot = slot_of(text, text_hash);
    return slots_[slot].number != kUnseen ? slots_[slot].number : insert(slot, text, text_hash);
  }
  /// The text's number, or kUnseen.
  int32_t find(std::string_view text) const { return find(text, hash(text)); }
  int32_t find(std::string_view text, uint32_t text_hash) const { return slots_[slot_of(text, text_hash)].number; }
  void prefetch(uint32_t text_hash) const { __builtin_prefetch(&slots_[text_hash & (slots_.size() - 1)]); }

  int32_t size() const { return static_cast<int32_t>(offsets_.size() - 1); }
  std::string_view operator[](int32_t number) const {
    return {bytes_.data() + offsets_[number], static_cast<size_t>(offsets_[number + 1] - offsets_[number])};
  }

  /// Text i lies in `bytes()` from `offsets()[i]` to `offsets()[i + 1]`.
  const std::string& bytes() const { return bytes_; }
  const std::vector<int64_t>& offsets() const { return offsets_; }

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t number = kUnseen;
    /// Most ids are short, and are recognised without two more cache misses.
    uint64_t packed = 0;
  };
  static constexpr uint64_t kNotPacked = ~uint64_t{0};

  /// Equal only for equal texts, unless it is kNotPacked.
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

  /// The slot that holds the text, or the free one where it belongs.
  size_t slot_of(std::string_view text, uint32_t text_hash) const {
    const uint64_t packed = pack(text);
    for (size_t at = text_hash;; ++at) {
      const Slot& slot = slots_[at &= slots_.size() - 1];
      if (slot.number == kUnseen) return at;
      if (slot.packed == packed && (packed != kNotPacked || (slot.hash == text_hash && (*this)[slot.number] == text)))
        return at;
    }
  }
  int32_t insert(size_t slot, std::string_view text, uint32_t text_hash);

  std::string bytes_;
  std::vector<int64_t> offsets_{0};
  /// Open addressing: a power of two in size, and at most half full.
  std::vector<Slot> slots_{2};
};

}  // namespace lacuna::io
