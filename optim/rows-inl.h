// The loop that all the optimizers' kernels use. This header is read once for each of Highway's targets.
#if defined(LACUNA_OPTIM_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPTIM_ROWS_INL_H
#undef LACUNA_OPTIM_ROWS_INL_H
#else
#define LACUNA_OPTIM_ROWS_INL_H
#endif

#include "optim/weights-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

/// Implements `for_each_row` for one precision.
template <class Weights, size_t kStateArrays, class Body>
HWY_INLINE void for_each_row_of(const RowsToUpdate& rows, const Body& body) {
  const int64_t look_ahead = rows_ahead(std::max(rows.width(), kFloatsInLine) * (kStateArrays + 1));
  for (int64_t i = 0; i < rows.count; ++i) {
    if (rows.rows != nullptr && i + look_ahead < rows.count + rows.rows_to_come) {
      const int64_t ahead = rows.rows[i + look_ahead];
      prefetch_row<Weights::kPrecision>(rows.weights, ahead);
      for (size_t k = 0; k != kStateArrays; ++k) prefetch_row(rows.state[k], ahead);
      if (kStateArrays == 0 && rows.state[0].data != nullptr) prefetch(rows.state[0].row(ahead));
    }
    body(Weights(rows, i), rows.position(i), rows.gradient + i * rows.width());
  }
}

/// Calls `body(weights, row number in the variable, the row's gradient)` for each row, and prefetches the rows that
/// come later. The body reads the weights with `load_floats(tag, weights.row, column)`, and writes them with
/// `weights.store`.
template <size_t kStateArrays, class Body>
HWY_INLINE void for_each_row(const RowsToUpdate& rows, const Body& body) {
  if (rows.weights.precision == Precision::FLOAT32) return for_each_row_of<Float32Weights, kStateArrays>(rows, body);
  for_each_row_of<Bfloat16Weights, kStateArrays>(rows, body);
}

/// Implements `update_weights` for one vector type, which must be no longer than a row.
template <size_t kStateArrays, class D, class Update>
HWY_INLINE void update_by_vectors(D d, const RowsToUpdate& rows, const Update& update) {
  using V = decltype(hn::Zero(d));
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t last = rows.width() - lanes;
  for_each_row<kStateArrays>(rows, [&](const auto weights, int64_t row, const float* gradient) HWY_ATTR {
    float* const first_state = kStateArrays > 0 ? rows.state[0].row(row) : nullptr;
    float* const second_state = kStateArrays > 1 ? rows.state[1].row(row) : nullptr;
    const auto compute = [&](int64_t i, V& first, V& second) HWY_ATTR {
      first = kStateArrays > 0 ? hn::LoadU(d, first_state + i) : hn::Zero(d);
      second = kStateArrays > 1 ? hn::LoadU(d, second_state + i) : hn::Zero(d);
      return update(d, load_floats(d, weights.row, i), hn::LoadU(d, gradient + i), first, second);
    };
    const auto store = [&](int64_t i, V weight, V first, V second) HWY_ATTR {
      weights.store(d, i, weight);
      if constexpr (kStateArrays > 0) hn::StoreU(first, d, first_state + i);
      if constexpr (kStateArrays > 1) hn::StoreU(second, d, second_state + i);
    };
    // The last vector ends where the row ends, so it may overlap the vector before it. It is therefore computed before
    // anything is stored.
    V last_first;
    V last_second;
    const V last_weight = compute(last, last_first, last_second);
    for (int64_t i = 0; i < last; i += lanes) {
      V first;
      V second;
      const V weight = compute(i, first, second);
      store(i, weight, first, second);
    }
    store(last, last_weight, last_first, last_second);
  });
}

/// Sets each weight to `update(tag, weight, gradient, first state, second state)`, which may change the state.
template <size_t kStateArrays, class Update>
HWY_INLINE void update_weights(const RowsToUpdate& rows, const Update& update) {
  if (rows.width() >= static_cast<int64_t>(hn::Lanes(Full())))
    return update_by_vectors<kStateArrays>(Full(), rows, update);
  if (rows.width() >= static_cast<int64_t>(hn::Lanes(Quad())))
    return update_by_vectors<kStateArrays>(Quad(), rows, update);
  if (rows.width() > 0) update_by_vectors<kStateArrays>(Single(), rows, update);
}

/// w - rate (direction + weight_decay w)
template <class D, class V>
HWY_INLINE V descend(D d, const RowsToUpdate& rows, V weight, V direction) {
  return hn::NegMulAdd(hn::Set(d, rows.rate), hn::MulAdd(hn::Set(d, rows.weight_decay), weight, direction), weight);
}

template <class D, class V>
HWY_INLINE V faded(D d, V accumulator, Forgetting forgetting) {
  return hn::MulAdd(hn::Set(d, forgetting.kept), accumulator, hn::Set(d, forgetting.added));
}

/// a / b, or zero where b is zero. A weight with no gradient and no history then does not move.
template <class D, class V>
HWY_INLINE V ratio_or_zero(D d, V a, V b) {
  return hn::IfThenZeroElse(hn::Eq(b, hn::Zero(d)), hn::Div(a, b));
}

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
