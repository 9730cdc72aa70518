// Some of a table's slots, as a bit for each.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "graph/system/buffer.h"

namespace lacuna::detail {

struct SlotSet {
  static constexpr int64_t kWordBits = 64;

  /// All the slots below `end`.
  static SlotSet below(int64_t end) {
    SlotSet all{std::vector(ceil_div(end, kWordBits), ~uint64_t{0})};
    if (end % kWordBits != 0) all.words.back() = bit_of(end) - 1;
    return all;
  }
  static uint64_t bit_of(int64_t slot) { return uint64_t{1} << slot % kWordBits; }

  /// No slot from here on is in the set.
  int64_t end() const { return std::ssize(words) * kWordBits; }
  bool has(int64_t slot) const { return slot < end() && (words[slot / kWordBits] & bit_of(slot)) != 0; }
  void erase(int64_t slot) { words[slot / kWordBits] &= ~bit_of(slot); }
  int64_t count() const { return count_of(words); }
  static int64_t count_of(std::span<const uint64_t> bits) {
    return std::transform_reduce(bits.begin(), bits.end(), int64_t{0}, std::plus(),
                                 [](uint64_t word) { return std::popcount(word); });
  }
  /// Calls `visit` on the set's slots in [first, last), in order. Both must be multiples of kWordBits.
  template <class Visit>
  void for_each(int64_t first, int64_t last, const Visit& visit) const {
    for (; first < std::min(last, end()); first += kWordBits) {
      for (uint64_t word = words[first / kWordBits]; word != 0; word &= word - 1) visit(first + std::countr_zero(word));
    }
  }

  std::vector<uint64_t> words{};
};

}  // namespace lacuna::detail
