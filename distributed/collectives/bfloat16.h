// bfloat16: the upper half of a float32.
#pragma once

#include <cstdint>
#include <span>

namespace lacuna::detail {

/// Rounds to the nearest bfloat16, with ties to even. A NaN stays a NaN.
void round_to_bfloat16(std::span<const float> values, uint16_t* out);
void widen_bfloat16(std::span<const uint16_t> halves, float* out);

}  // namespace lacuna::detail
