// Highway's transcendental functions, extended from the ranges that it documents to every float, NaN included.
#if defined(LACUNA_OPS_SIMD_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPS_SIMD_FUNCTIONS_INL_H
#undef LACUNA_OPS_SIMD_FUNCTIONS_INL_H
#else
#define LACUNA_OPS_SIMD_FUNCTIONS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

template <class D, class V>
HWY_INLINE V vector_exp(D d, V x) {
  // Outside these bounds the result is already zero or infinite.
  const V clamped = hn::Max(hn::Min(hn::IfThenZeroElse(hn::IsNaN(x), x), hn::Set(d, 100.0F)), hn::Set(d, -105.0F));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, clamped));
}

/// exp(x) for an x that is at most 0, or NaN. A result below 2e-38 is given as zero, because many processors take a
/// hundred cycles to make a denormal number, and every masked logit of a softmax would make one.
template <class D, class V>
HWY_INLINE V exp_below_one(D d, V x) {
  const auto vanishes = hn::Lt(x, hn::Set(d, -87.0F));
  x = hn::IfThenZeroElse(vanishes, x);
  // exp(x) = 2^n exp(r), where n = round(x / log 2). Adding `shift` rounds, and leaves n + 127 in the lowest bits.
  const V shift = hn::Set(d, 0x1.8p23F + 127);
  const V shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), shift);
  const V n = hn::Sub(shifted, shift);
  // log 2 is split in two, so that n times the first part is exact.
  constexpr float kHigh = 0x1.63p-1F;
  constexpr auto kLow = static_cast<float>(std::numbers::ln2 - kHigh);
  const V r = hn::NegMulAdd(n, hn::Set(d, kLow), hn::NegMulAdd(n, hn::Set(d, kHigh), x));
  V series = hn::Set(d, 1.0F / 5040);
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, hn::Set(d, 1 / factorial));
  const V power = hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(series, power));
}

template <class D, class V>
HWY_INLINE V vector_log(D d, V x) {
  const auto in_range = hn::And(hn::Gt(x, hn::Zero(d)), hn::IsFinite(x));
  // The square root is NaN for a negative number or a NaN, and infinite for infinity, as the logarithm is.
  const V edge = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(in_range, hn::Log(d, hn::IfThenElse(in_range, x, hn::Set(d, 1.0F))), edge);
}

template <class D, class V>
HWY_INLINE V vector_tanh(D d, V x) {
  const V clamped = hn::Max(hn::Min(hn::IfThenZeroElse(hn::IsNaN(x), x), hn::Set(d, 20.0F)), hn::Set(d, -20.0F));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(d, clamped));
}

/// max(x, 0). Unlike Highway's Max, it returns NaN for NaN.
template <class D, class V>
HWY_INLINE V vector_relu(D d, V x) {
  return hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x);
}

template <class D, class V>
HWY_INLINE V vector_sigmoid(D d, V x) {
  const V one = hn::Set(d, 1.0F);
  const V small = vector_exp(d, hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), small, one), hn::Add(one, small));
}

/// The standard normal density.
template <class D, class V>
HWY_INLINE V normal_density(D d, V x) {
  const V height = hn::Set(d, std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>);
  return hn::Mul(exp_below_one(d, hn::Mul(hn::Mul(x, hn::Set(d, -0.5F)), x)), height);
}

/// The standard normal distribution function, from x and its density. It uses formula 26.2.17 of Abramowitz and
/// Stegun, whose error is below 1e-7.
template <class D, class V>
HWY_INLINE V normal_distribution(D d, V x, V density) {
  const V one = hn::Set(d, 1.0F);
  const V t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(d, 0.2316419F), one));
  V series = hn::Set(d, 1.330274429F);
  for (const float coefficient : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F})
    series = hn::MulAdd(series, t, hn::Set(d, coefficient));
  const V tail = hn::Mul(hn::Mul(series, t), density);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, hn::Sub(one, tail));
}

/// log(1 + exp(-|x|)): what softplus adds to relu.
template <class D, class V>
HWY_INLINE V softplus_excess(D d, V x) {
  return hn::Log1p(d, vector_exp(d, hn::Neg(hn::Abs(hn::IfThenZeroElse(hn::IsNaN(x), x)))));
}

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
