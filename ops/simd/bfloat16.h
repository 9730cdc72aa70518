// Rounding arrays to the nearest bfloat16, with ties to even.
#pragma once

#include <cstdint>
#include <span>

namespace lacuna::detail {

void round_to_bfloat16(std::span<const float> values, uint16_t* out);

/// Rounds `rows` rows of `width` floats, which are `step` apart, to rows of `out` that are `out_step` apart.
void round_rows_to_bfloat16(const float* values, int64_t rows, int64_t width, int64_t step, uint16_t* out,
                            int64_t out_step);

}  // namespace lacuna::detail
