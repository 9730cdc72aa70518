// One row of weights as an optimizer's kernel sees it: vectors of floats, whatever the table's precision. This header
// is read once for each of Highway's targets.
#if defined(LACUNA_OPTIM_WEIGHTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPTIM_WEIGHTS_INL_H
#undef LACUNA_OPTIM_WEIGHTS_INL_H
#else
#define LACUNA_OPTIM_WEIGHTS_INL_H
#endif

#include "ops/simd/stored_rows-inl.h"
#include "optim/rule.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

// Each of these is made for the row of weights that row i of the gradient belongs to.

struct Float32Weights {
  static constexpr Precision kPrecision = Precision::FLOAT32;

  HWY_INLINE Float32Weights(const RowsToUpdate& rows, int64_t i) : row(rows.weights.row(rows.position(i))) {}

  template <class D, class V>
  HWY_INLINE void store(D d, int64_t column, V values) const {
    hn::StoreU(values, d, row + column);
  }

  float* row;
};

struct Bfloat16Weights {
  static constexpr Precision kPrecision = Precision::BFLOAT16;

  HWY_INLINE Bfloat16Weights(const RowsToUpdate& rows, int64_t i)
      : row(rows.weights.row<uint16_t>(rows.position(i))), draw(rows.rounding->bits(rows.identity(i))) {}

  /// Rounds each value to one of its two neighbours, with probabilities that make the mean exact: it adds 16 random
  /// bits, and keeps the upper half. An infinity, or a NaN that arithmetic has made, has no lower bits and so stays.
  ///
  /// For random 32-bit a and b, the upper halves of a * column + b are uniform and pairwise independent. So one draw
  /// serves the whole row.
  template <class D, class V>
  HWY_INLINE void store(D /*d*/, int64_t column, V values) const {
    const hn::RebindToUnsigned<D> words;
    const hn::Rebind<uint16_t, D> halves;
    const auto a = static_cast<uint32_t>(draw), b = static_cast<uint32_t>(draw >> 32);
    const auto hashes =
        hn::Add(hn::Mul(hn::Iota(words, 0), hn::Set(words, a)), hn::Set(words, a * static_cast<uint32_t>(column) + b));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::BitCast(words, values), hn::ShiftRight<16>(hashes)));
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<D>(), rounded)), halves, row + column);
  }

  uint16_t* row;
  uint64_t draw;
};

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
