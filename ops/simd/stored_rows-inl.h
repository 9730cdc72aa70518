// Reading a table's rows as vectors of floats, in any precision. This header is read once for each of Highway's
// targets.
#if defined(LACUNA_OPS_SIMD_STORED_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPS_SIMD_STORED_ROWS_INL_H
#undef LACUNA_OPS_SIMD_STORED_ROWS_INL_H
#else
#define LACUNA_OPS_SIMD_STORED_ROWS_INL_H
#endif

#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

struct Int8Row {
  const uint8_t* bytes;
  float scale;
  float offset;
};

/// A row, for `load_floats`. `kPrecision` must be that of the matrix.
template <Precision kPrecision>
HWY_INLINE auto stored_row(const RowView& matrix, int64_t index) {
  if constexpr (kPrecision == Precision::FLOAT32) {
    return matrix.row<const float>(index);
  } else if constexpr (kPrecision == Precision::BFLOAT16) {
    return matrix.row<const uint16_t>(index);
  } else {
    const auto* const bytes = matrix.row<const uint8_t>(index);
    const Int8Grid grid = Int8Grid::of_row(bytes, matrix.width);
    return Int8Row{bytes, from_bfloat16(grid.scale), from_bfloat16(grid.offset)};
  }
}

// These load the values of a row from `column` on.

template <class D>
HWY_INLINE auto load_floats(D d, const float* row, int64_t column) {
  return hn::LoadU(d, row + column);
}

template <class D>
HWY_INLINE auto load_floats(D d, const uint16_t* row, int64_t column) {
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, D>(), row + column);
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), halves)));
}

/// The product is exact, so the result is the same with and without a fused multiply-add.
template <class D>
HWY_INLINE auto load_floats(D d, const Int8Row& row, int64_t column) {
  const auto bytes = hn::LoadU(hn::Rebind<uint8_t, D>(), row.bytes + column);
  return hn::MulAdd(hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), bytes)), hn::Set(d, row.scale),
                    hn::Set(d, row.offset));
}

/// Writes the first `width` values of a row to `out`.
template <class Row>
HWY_INLINE void copy_as_floats(const Row& row, int64_t width, float* out) {
  for_lanes(width, [&](auto d, int64_t i) HWY_ATTR { hn::StoreU(load_floats(d, row, i), d, out + i); });
}

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
