// The loop that optimizers' kernels share. It is read once for each of Highway's targets.
#if defined(LACUNA_OPTIM_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPTIM_ROWS_INL_H
#undef LACUNA_OPTIM_ROWS_INL_H
#else
#define LACUNA_OPTIM_ROWS_INL_H
#endif

#include "ops/simd/lanes-inl.h"
#include "optim/rule.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

/// Calls `body(row of the variable, its gradient)` for each row, with the rows ahead on their way into cache.
template <size_t kStateArrays, class Body>
HWY_INLINE void for_each_row(const RowsToUpdate& rows, const Body& body) {
  for (int64_t i = 0; i < rows.count; ++i) {
    if (rows.rows != nullptr && i + kLookAhead < rows.count) {
      const int64_t ahead = rows.rows[i + kLookAhead] * rows.width;
      prefetch_row(rows.weights + ahead, rows.width);
      for (size_t k = 0; k != kStateArrays; ++k) prefetch_row(rows.state[k] + ahead, rows.width);
    }
    body(rows.rows != nullptr ? rows.rows[i] : i, rows.gradient + i * rows.width);
  }
}

/// Sets each weight to `update(tag, weight, gradient, first state, second state)`, which may change the state.
template <size_t kStateArrays, class Update>
HWY_INLINE void update_weights(RowsToUpdate rows, const Update& update) {
  for_each_row<kStateArrays>(rows, [&](int64_t row, const float* gradient) HWY_ATTR {
    for_lanes(rows.width, [&](auto d, int64_t i) HWY_ATTR {
      const int64_t at = row * rows.width + i;
      auto first = kStateArrays > 0 ? hn::LoadU(d, rows.state[0] + at) : hn::Zero(d);
      auto second = kStateArrays > 1 ? hn::LoadU(d, rows.state[1] + at) : hn::Zero(d);
      const auto weight = update(d, hn::LoadU(d, rows.weights + at), hn::LoadU(d, gradient + i), first, second);
      hn::StoreU(weight, d, rows.weights + at);
      if constexpr (kStateArrays > 0) hn::StoreU(first, d, rows.state[0] + at);
      if constexpr (kStateArrays > 1) hn::StoreU(second, d, rows.state[1] + at);
    });
  });
}

/// w - rate (direction + weight_decay w)
template <class D, class V>
HWY_INLINE V descend(D d, const RowsToUpdate& rows, V weight, V direction) {
  return hn::NegMulAdd(hn::Set(d, rows.rate), hn::MulAdd(hn::Set(d, rows.weight_decay), weight, direction), weight);
}

/// a / b, but zero where b is: a weight with no gradient and no history stays where it is.
template <class D, class V>
HWY_INLINE V ratio_or_zero(D d, V a, V b) {
  return hn::IfThenZeroElse(hn::Eq(b, hn::Zero(d)), hn::Div(a, b));
}

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
