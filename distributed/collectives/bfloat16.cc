// Highway's own conversion truncates, which would shrink every gradient a little.
#include "distributed/collectives/bfloat16.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "distributed/collectives/bfloat16.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/stored_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

void round_halves(std::span<const float> values, uint16_t* out) {
  for_lanes(std::ssize(values), [&](auto d, int64_t i) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> words;
    const hn::RebindToSigned<decltype(d)> integers;
    const hn::Rebind<uint16_t, decltype(d)> halves;
    const auto x = hn::LoadU(d, values.data() + i);
    const auto bits =
        hn::BitCast(words, hn::IfThenElse(hn::IsNaN(x), hn::Set(d, std::numeric_limits<float>::quiet_NaN()), x));
    const auto bias = hn::Add(hn::Set(words, 0x7FFFU), hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1U)));
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(integers, hn::ShiftRight<16>(hn::Add(bits, bias)))), halves, out + i);
  });
}

void widen_halves(std::span<const uint16_t> values, float* out) {
  copy_as_floats(values.data(), std::ssize(values), out);
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {

HWY_EXPORT(round_halves);
HWY_EXPORT(widen_halves);

void round_to_bfloat16(std::span<const float> values, uint16_t* out) { LACUNA_DISPATCH(round_halves)(values, out); }
void widen_bfloat16(std::span<const uint16_t> halves, float* out) { LACUNA_DISPATCH(widen_halves)(halves, out); }

}  // namespace lacuna::detail
#endif
