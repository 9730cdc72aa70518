#pragma once

#include <cstdint>
#include <span>

namespace lacuna::detail {

/// See `sort_pairs`. Each word holds two floats.
void sort_float_pairs(std::span<uint64_t> words);

/// Sorts structs of two floats in place, by the first and then by the second. -0 comes before 0. No float may be NaN.
template <class Pair>
void sort_pairs(std::span<Pair> pairs) {
  static_assert(sizeof(Pair) == sizeof(uint64_t) && alignof(Pair) == alignof(uint64_t));
  sort_float_pairs({reinterpret_cast<uint64_t*>(pairs.data()), pairs.size()});
}

}  // namespace lacuna::detail
