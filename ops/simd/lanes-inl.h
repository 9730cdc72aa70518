// Loops and functions for Highway kernels. Like Highway's own -inl.h headers, it is read once for each target.
#if defined(LACUNA_OPS_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPS_SIMD_LANES_INL_H
#undef LACUNA_OPS_SIMD_LANES_INL_H
#else
#define LACUNA_OPS_SIMD_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "graph/system/prefetch.h"
#include "ops/simd/dispatch.h"
#include "ops/simd/rows.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
using Quad = hn::CappedTag<float, 4>;
using Single = hn::CappedTag<float, 1>;

inline constexpr int64_t kLanes = hn::MaxLanes(Full());
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Covers [0, count) with calls of `body(tag, position)`: full vectors, then fours, then single lanes. Nothing is read
/// past the end, and an element gets the same arithmetic wherever it falls.
template <class Body>
HWY_INLINE void for_lanes(int64_t count, const Body& body) {
  const auto full = static_cast<int64_t>(hn::Lanes(Full()));
  int64_t i = 0;
  for (; i + full <= count; i += full) body(Full(), i);
  if constexpr (hn::MaxLanes(Full()) > 4) {
    for (; i + 4 <= count; i += 4) body(Quad(), i);
  }
  if constexpr (hn::MaxLanes(Full()) > 1) {
    for (; i < count; ++i) body(Single(), i);
  }
}

/// The sum of the vectors `term(tag, position)` over [0, count), in an order that depends on `count` alone. The last
/// vector may overlap the one before, so `term` must have no effects.
template <class Term>
HWY_INLINE float sum_lanes(int64_t count, const Term& term) {
  const auto full = static_cast<int64_t>(hn::Lanes(Full()));
  auto sums = hn::Zero(Full());
  int64_t i = 0;
  for (; i + full <= count; i += full) sums = hn::Add(sums, term(Full(), i));
  if (i > 0) {
    if (i < count)
      sums = hn::Add(sums, hn::IfThenZeroElse(hn::FirstN(Full(), i + full - count), term(Full(), count - full)));
    return hn::GetLane(hn::SumOfLanes(Full(), sums));
  }
  float total = 0;
  if constexpr (kLanes > 4) {
    auto quads = hn::Zero(Quad());
    for (; i + 4 <= count; i += 4) quads = hn::Add(quads, term(Quad(), i));
    if (i > 0) total = hn::GetLane(hn::SumOfLanes(Quad(), quads));
  }
  for (; i < count; ++i) total += hn::GetLane(term(Single(), i));
  return total;
}

/// The largest element of a row, or -infinity for an empty row. A NaN may be ignored.
HWY_INLINE float row_maximum(const float* row, int64_t count) {
  const auto full = static_cast<int64_t>(hn::Lanes(Full()));
  auto maxima = hn::Set(Full(), -kInfinity);
  int64_t i = 0;
  for (; i + full <= count; i += full) maxima = hn::Max(maxima, hn::LoadU(Full(), row + i));
  if (i > 0) return hn::GetLane(hn::MaxOfLanes(Full(), hn::Max(maxima, hn::LoadU(Full(), row + count - full))));
  float maximum = -kInfinity;
  for (; i < count; ++i) maximum = std::max(maximum, row[i]);
  return maximum;
}

inline constexpr int64_t kFloatsInLine = 16;

/// Prefetches the start of a row that will be needed soon. The processor prefetches the rest of a long row by itself.
template <Precision kPrecision = Precision::FLOAT32>
HWY_INLINE void prefetch_row(const RowView& matrix, int64_t index) {
  using Element = hwy::UnsignedFromSize<element_bytes(kPrecision)>;
  constexpr int64_t kInLine = kFloatsInLine * sizeof(float) / sizeof(Element), kMostLines = 8;
  const auto* const row = matrix.row<Element>(index);
  const int64_t asked = std::min(encoded_length(kPrecision, matrix.width), kMostLines * kInLine);
  for (int64_t i = 0; i < asked; i += kInLine) prefetch(row + i);
  // Unless the stride is a power of two or a whole number of cache lines, a row may reach into one more line.
  if (matrix.stride % kInLine != 0 && (matrix.stride & (matrix.stride - 1)) != 0) prefetch(row + asked - 1);
}

/// How many rows ahead to prefetch, so that a few dozen cache lines are being loaded at any time.
HWY_INLINE int64_t rows_ahead(int64_t width) {
  return std::clamp<int64_t>(48 * kFloatsInLine / std::max(width, kFloatsInLine), 6, 48);
}

template <Precision kPrecision>
HWY_INLINE void prefetch_picked(const PickedRows& picked, int64_t i) {
  if (i >= std::ssize(picked.rows) || picked.rows[i] == picked.padding) return;
  prefetch_row<kPrecision>(picked.matrix, picked.rows[i]);
}

/// A copy of `matrix`, whose width and stride must be 1, with those two as constants. A loop that is inlined with the
/// copy finds a row without a multiplication.
HWY_INLINE RowView adjacent_numbers(const RowView& matrix) { return {matrix.data, matrix.rows, 1, 1}; }

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
