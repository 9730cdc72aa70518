// How a Highway kernel goes through a Block. Like Highway's own -inl.h headers, it is read once for each target.
#if defined(LACUNA_OPS_DENSE_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPS_DENSE_BLOCKS_INL_H
#undef LACUNA_OPS_DENSE_BLOCKS_INL_H
#else
#define LACUNA_OPS_DENSE_BLOCKS_INL_H
#endif

#include <type_traits>

#include "ops/dense/strides.h"
#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

/// Calls `body(plane, row)` for each row of the block.
template <class Body>
HWY_INLINE void for_each_row_of(const Block& block, const Body& body) {
  for (int64_t plane = 0; plane < block.planes; ++plane) {
    for (int64_t row = 0; row < block.rows; ++row) body(plane, row);
  }
}

/// A vector from position `i` of a row. If `adjacent` is false, the row repeats its first element.
template <class D, class Flag>
HWY_INLINE auto load_or_repeat(D d, const float* row, int64_t i, Flag adjacent) {
  return adjacent ? hn::LoadU(d, row + i) : hn::Set(d, *row);
}

/// Calls `body` with the two flags of `load_or_repeat` for two steps. They are constants unless both steps are 0, so
/// the loops in `body` have no branches.
template <class Body>
HWY_INLINE void with_adjacency(int64_t first_step, int64_t second_step, const Body& body) {
  if (first_step == 0) return body(std::false_type(), second_step != 0);
  second_step == 0 ? body(std::true_type(), std::false_type()) : body(std::true_type(), std::true_type());
}

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
