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

/// Calls `body(tag)` with the widest vector that fits in `count` floats. Choose it once for many rows.
template <class Body>
HWY_INLINE void with_widest(int64_t count, const Body& body) {
  if (count >= kLanes) return body(Full());
  if constexpr (kLanes > 8) {
    if (count >= 8) return body(hn::CappedTag<float, 8>());
  }
  if constexpr (kLanes > 4) {
    if (count >= 4) return body(Quad());
  }
  if constexpr (kLanes > 1) {
    if (count > 0) body(Single());
  }
}

/// Sets `count` floats to the vectors `value(position)`, which must fit in them. The last vector may overlap the one
/// before. It is computed before anything is stored, so `value` may read the same position of `out`.
template <class D, class Value>
HWY_INLINE void set_row(D d, int64_t count, float* out, const Value& value) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  const auto last = value(count - kStep);
  for (int64_t i = 0; i < count - kStep; i += kStep) hn::StoreU(value(i), d, out + i);
  hn::StoreU(last, d, out + count - kStep);
}

/// A vector whose lanes add up to the sum of the vectors `term(position)` over [0, count), which they must fit in. The
/// order depends on `count` alone. The last vector may overlap the one before, so `term` must have no effects.
template <class D, class Term>
HWY_INLINE auto partial_sums(D d, int64_t count, const Term& term) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  const int64_t last = count - kStep;
  auto sums = hn::IfThenZeroElse(hn::FirstN(d, -count & (kStep - 1)), term(last));
  int64_t i = 0;
  // Two vectors are added to each other first, which halves the chain of additions that wait for one another.
  for (; i + kStep < last; i += 2 * kStep) sums = hn::Add(sums, hn::Add(term(i), term(i + kStep)));
  return i < last ? hn::Add(sums, term(i)) : sums;
}

/// Likewise for the largest element of a row. A NaN may be ignored.
template <class D>
HWY_INLINE auto partial_maxima(D d, int64_t count, const float* row) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  const int64_t last = count - kStep;
  auto maxima = hn::LoadU(d, row + last);
  int64_t i = 0;
  for (; i + kStep < last; i += 2 * kStep)
    maxima = hn::Max(maxima, hn::Max(hn::LoadU(d, row + i), hn::LoadU(d, row + i + kStep)));
  return i < last ? hn::Max(maxima, hn::LoadU(d, row + i)) : maxima;
}

/// The sum of the vectors `term(tag, position)` over [0, count), as in `partial_sums`.
template <class Term>
HWY_INLINE float sum_lanes(int64_t count, const Term& term) {
  float total = 0;
  with_widest(count, [&](auto d) HWY_ATTR {
    total = hn::GetLane(hn::SumOfLanes(d, partial_sums(d, count, [&](int64_t i) HWY_ATTR { return term(d, i); })));
  });
  return total;
}

template <int kCount, class D, class Combine>
HWY_INLINE auto fold_vectors(D d, const float* vectors, const Combine& combine) {
  if constexpr (kCount == 1) {
    return hn::LoadU(d, vectors);
  } else {
    const auto lower = fold_vectors<kCount / 2>(d, vectors, combine);
    const auto upper = fold_vectors<kCount / 2>(d, vectors + kCount / 2 * hn::MaxLanes(d), combine);
    return combine(ConcatEven(d, upper, lower), ConcatOdd(d, upper, lower));
  }
}

/// Sets each `out[row]` to the lanes of `partial(row)`, combined. It goes through the rows in order, and combines as
/// many rows at once as a vector has lanes, which takes a third of the instructions.
template <class D, class Partial, class Combine>
HWY_INLINE void fold_rows(D d, int64_t rows, float* out, const Partial& partial, const Combine& combine) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  HWY_ALIGN float vectors[kStep * kStep];
  for (int64_t first = 0; first < rows; first += kStep) {
    const int64_t count = std::min(kStep, rows - first);
    for (int64_t i = 0; i < count; ++i) hn::StoreU(partial(first + i), d, vectors + i * kStep);
    for (int64_t i = count; i < kStep; ++i) hn::StoreU(hn::Zero(d), d, vectors + i * kStep);
    const auto totals = fold_vectors<kStep>(d, vectors, combine);
    count == kStep ? hn::StoreU(totals, d, out + first)
                   : hn::BlendedStore(totals, hn::FirstN(d, count), d, out + first);
  }
}

/// Sets each `out[row]` to the sum of the vectors `term(row, position)` over [0, count), as in `partial_sums`.
template <class D, class Term>
HWY_INLINE void sum_rows(D d, int64_t rows, int64_t count, float* out, const Term& term) {
  const auto partial = [&](int64_t row) HWY_ATTR {
    return partial_sums(d, count, [&](int64_t i) HWY_ATTR { return term(row, i); });
  };
  fold_rows(d, rows, out, partial, [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
}

/// The largest element of a row, or -infinity for an empty row. A NaN may be ignored.
HWY_INLINE float row_maximum(const float* row, int64_t count) {
  float maximum = -kInfinity;
  with_widest(count, [&](auto d) HWY_ATTR { maximum = hn::GetLane(hn::MaxOfLanes(d, partial_maxima(d, count, row))); });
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
