#include "graph/system/sorting.h"

#include <hwy/contrib/sort/vqsort.h>

#include <bit>
#include <cstring>

namespace lacuna::detail {
namespace {

constexpr uint64_t kSigns = 0x8000'0000'8000'0000;

/// With these bits flipped, each float of the word has the order of an unsigned integer.
uint64_t flips_for(uint64_t negative_signs) { return (negative_signs - (negative_signs >> 31)) | kSigns; }

template <class Change>
void change_each(std::span<uint64_t> words, const Change& change) {
  for (uint64_t& place : words) {
    uint64_t word = 0;
    std::memcpy(&word, &place, sizeof word);
    word = std::rotl(change(word), 32);
    std::memcpy(&place, &word, sizeof word);
  }
}

}  // namespace

void sort_float_pairs(std::span<uint64_t> words) {
  static_assert(std::endian::native == std::endian::little);
  thread_local const hwy::Sorter sorter;
  change_each(words, [](uint64_t word) { return word ^ flips_for(word & kSigns); });
  sorter(words.data(), words.size(), hwy::SortAscending());
  change_each(words, [](uint64_t key) { return key ^ flips_for(~key & kSigns); });
}

}  // namespace lacuna::detail
