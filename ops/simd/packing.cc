// Laying out and rounding the operands of products.
#include <bit>

#include "ops/simd/bfloat16.h"
#include "ops/simd/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/packing.cc"
#include <hwy/foreach_target.h>

#include "graph/store/bfloat16-inl.h"
#include "ops/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

void round_each_row(const float* values, int64_t rows, int64_t width, int64_t step, uint16_t* out, int64_t out_step) {
  for (int64_t row = 0; row < rows; ++row, values += step, out += out_step) {
    // A strip of a wide matrix has short rows that are far apart.
    constexpr int64_t kRowsAhead = 8;
    for (int64_t i = 0; width <= 4 * kFloatsInLine && i <= width; i += kFloatsInLine)
      prefetch(values + kRowsAhead * step + i);
    int64_t done = 0;
#if HWY_TARGET != HWY_SCALAR
    const hn::Repartition<uint16_t, Full> halves;
    for (; done < width && width >= 2 * kLanes; done += 2 * kLanes) {
      done = std::min(done, width - 2 * kLanes);
      const auto lower = hn::BitCast(halves, rounded_words(Full(), values + done));
      const auto upper = hn::BitCast(halves, rounded_words(Full(), values + done + kLanes));
      hn::StoreU(hn::ConcatOdd(halves, upper, lower), halves, out + done);
    }
#endif
    for_lanes(width - done, [&](auto d, int64_t i) HWY_ATTR {
      const hn::Rebind<uint16_t, decltype(d)> narrow;
      const auto words = hn::ShiftRight<16>(rounded_words(d, values + done + i));
      hn::StoreU(hn::DemoteTo(narrow, hn::BitCast(hn::RebindToSigned<decltype(d)>(), words)), narrow, out + done + i);
    });
  }
}

void fill_panels(const MatrixView& b, int64_t depth, int64_t columns, int64_t begin, int64_t end,
                 const PackedMatrix& to) {
  constexpr int64_t kWidth = kProductColumnUnit;
  const hn::RebindToUnsigned<Full> words;
  const int64_t padded = to.padded(depth);
  HWY_ALIGN float unrounded[kPackedRowUnit * kWidth];
  for (int64_t row = begin; row < end; row += kPackedRowUnit) {
    const int64_t k = row % padded, count = std::min(depth - k, kPackedRowUnit);
    const int64_t column = row / padded * kWidth, width = std::min(columns - column, kWidth);
    float* const rows = to.is_rounded ? unrounded : to.data + row * kWidth;
    if (count < kPackedRowUnit || width < kWidth) std::fill_n(rows, kPackedRowUnit * kWidth, 0.0F);
    if (count > 0) copy_panel(b.from(k, column), width, count, rows, kWidth);
    // A word holds one column's numbers from two depths.
    for (int64_t i = 0; to.is_rounded && i < kPackedRowUnit; i += 2) {
      for (int64_t j = 0; j < kWidth; j += kLanes) {
        const auto first = hn::ShiftRight<16>(rounded_words(Full(), rows + i * kWidth + j));
        const auto second = hn::And(rounded_words(Full(), rows + (i + 1) * kWidth + j), hn::Set(words, 0xFFFF0000U));
        hn::StoreU(hn::BitCast(Full(), hn::Or(first, second)), Full(), to.data + (row + i) / 2 * kWidth + j);
      }
    }
  }
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {

HWY_EXPORT(round_each_row);
HWY_EXPORT(fill_panels);

void round_to_bfloat16(std::span<const float> values, uint16_t* out) {
  round_rows_to_bfloat16(values.data(), 1, std::ssize(values), 0, out, 0);
}

void round_rows_to_bfloat16(const float* values, int64_t rows, int64_t width, int64_t step, uint16_t* out,
                            int64_t out_step) {
  LACUNA_DISPATCH(round_each_row)(values, rows, width, step, out, out_step);
}

int64_t rounded_depth(int64_t depth) {
  return round_up(depth,
                  std::max<int64_t>(16, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(depth)) / 32)));
}

int64_t PackedMatrix::padded(int64_t depth) const {
  return is_rounded ? round_up(rounded_depth(depth), 2 * kPackedRowUnit) : round_up(depth, kPackedRowUnit);
}

void pack_rows(const MatrixView& b, int64_t depth, int64_t columns, int64_t begin, int64_t end,
               const PackedMatrix& to) {
  LACUNA_DISPATCH(fill_panels)(b, depth, columns, begin, end, to);
}

}  // namespace lacuna::detail
#endif
