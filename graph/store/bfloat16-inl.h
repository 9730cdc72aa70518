// Rounding to the nearest bfloat16, with ties to even. Highway's own conversion truncates, which would shrink every
// value. This header is read once for each of Highway's targets.
#if defined(LACUNA_GRAPH_STORE_BFLOAT16_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_GRAPH_STORE_BFLOAT16_INL_H
#undef LACUNA_GRAPH_STORE_BFLOAT16_INL_H
#else
#define LACUNA_GRAPH_STORE_BFLOAT16_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

/// Words whose upper halves are the nearest bfloat16s. The largest floats become infinite.
template <class D>
HWY_INLINE auto rounded_words(D d, const float* values) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::RebindToUnsigned<D> words;
  const auto x = hn::LoadU(d, values);
  const auto bits = hn::BitCast(words, x);
  const auto bias = hn::Add(hn::Set(words, 0x7FFFU), hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1U)));
  return hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)), hn::Set(words, 0x7FC00000U), hn::Add(bits, bias));
}

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
