// Distinct byte strings, numbered from 0 in the order they were first added.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::io {

/// Holds each text once, in one buffer, at a cost of 24 to 40 bytes beside the text.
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
  };

  /// The slot that holds the text, or the free one where it belongs.
  size_t slot_of(std::string_view text, uint32_t text_hash) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = text_hash & mask;
    while (slots_[slot].number != kUnseen && (slots_[slot].hash != text_hash || (*this)[slots_[slot].number] != text))
      slot = (slot + 1) & mask;
    return slot;
  }
  int32_t insert(size_t slot, std::string_view text, uint32_t text_hash);

  std::string bytes_;
  std::vector<int64_t> offsets_{0};
  /// Open addressing: a power of two in size, and at most half full.
  std::vector<Slot> slots_{2};
};

}  // namespace lacuna::io
