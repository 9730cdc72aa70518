#include "ops/simd/rows.h"

#include <array>
#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/rows.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/stored_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

void scale(const float* x, float factor, int64_t count, float* out) {
  for_lanes(count, [&](auto d, int64_t i)
                       HWY_ATTR { hn::StoreU(hn::Mul(hn::LoadU(d, x + i), hn::Set(d, factor)), d, out + i); });
}

void add(const float* a, const float* b, int64_t count, float* out) {
  for_lanes(count, [&](auto d, int64_t i)
                       HWY_ATTR { hn::StoreU(hn::Add(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, out + i); });
}

bool all_fit(std::span<const int64_t> ids, int64_t limit, std::optional<int64_t> padding) {
  // Without a branch, the compiler vectorises it. Either sign bit is set for an id that is outside.
  const int64_t excused = padding.value_or(0);
  const int64_t stand_in = padding ? 0 : (limit > 0 ? 0 : -1);
  uint64_t outside = 0;
  for (const int64_t id : ids) {
    const uint64_t signs = static_cast<uint64_t>(id) | (static_cast<uint64_t>(limit - 1) - static_cast<uint64_t>(id));
    outside |= id == excused ? stand_in : signs;
  }
  return outside >> 63 == 0;
}

/// Gathers rows of width 1. The loop is so short that the processor runs far enough ahead without prefetching.
HWY_INLINE void gather_numbers(const RowView matrix, const PickedRows& picked, float* out) {
  for (const int64_t row : picked.rows) *out++ = row == picked.padding ? 0 : *matrix.row(row);
}

template <Precision kPrecision>
HWY_FLATTEN HWY_NOINLINE void gather_stored(const PickedRows picked, float* out) {
  const int64_t width = picked.width();
  if (kPrecision == Precision::FLOAT32 && width == 1 && picked.scales == nullptr) {
    if (picked.matrix.stride == 1) return gather_numbers(adjacent_numbers(picked.matrix), picked, out);
    return gather_numbers(picked.matrix, picked, out);
  }
  const int64_t ahead = rows_ahead(width);
  for (int64_t i = 0; i < ahead; ++i) prefetch_picked<kPrecision>(picked, i);
  with_widest(width, [&](auto d) HWY_ATTR {
    for (int64_t i = 0; i < std::ssize(picked.rows); ++i, out += width) {
      prefetch_picked<kPrecision>(picked, i + ahead);
      if (picked.rows[i] == picked.padding) {
        std::fill_n(out, width, 0.0F);
      } else {
        const auto row = stored_row<kPrecision>(picked.matrix, picked.rows[i]);
        const float factor = picked.scales != nullptr ? picked.scales[i] : 1;
        set_row(d, width, out, [&](int64_t k) HWY_ATTR { return hn::Mul(load_floats(d, row, k), hn::Set(d, factor)); });
      }
    }
  });
}

void gather(const PickedRows& picked, float* out) {
  switch (picked.matrix.precision) {
    case Precision::FLOAT32: return gather_stored<Precision::FLOAT32>(picked, out);
    case Precision::BFLOAT16: return gather_stored<Precision::BFLOAT16>(picked, out);
    case Precision::INT8: return gather_stored<Precision::INT8>(picked, out);
  }
}

template <Precision kPrecision>
HWY_FLATTEN HWY_NOINLINE void widen_each_row(const RowView from, const RowView to) {
  for (int64_t row = 0; row < to.rows; ++row) copy_as_floats(stored_row<kPrecision>(from, row), to.width, to.row(row));
}

void copy_each_row(const RowView from, const RowView to) {
  if (from.precision == Precision::BFLOAT16) return widen_each_row<Precision::BFLOAT16>(from, to);
  if (from.precision == Precision::INT8) return widen_each_row<Precision::INT8>(from, to);
  widen_each_row<Precision::FLOAT32>(from, to);
}

HWY_FLATTEN void scatter_add(const float* values, int64_t width, std::span<const int64_t> targets, int partition,
                             int partitions, float* matrix) {
  if (width == 1 && partitions == 1) {
    for (const int64_t target : targets) matrix[target] += *values++;
    return;
  }
  for (const int64_t target : targets) {
    if (is_in_partition(target, partition, partitions)) {
      add(matrix + target * width, values, width, matrix + target * width);
    }
    values += width;
  }
}

HWY_FLATTEN int64_t accumulate(const float* values, int64_t width, std::span<const int64_t> targets, int64_t started,
                               float* matrix) {
  for (const int64_t target : targets) {
    float* row = matrix + target * width;
    if (target == started) {
      scale(values, 1, width, row);
      ++started;
    } else {
      add(row, values, width, row);
    }
    values += width;
  }
  return started;
}

int64_t above(const float* x, int64_t count, float threshold, int32_t* positions) {
  constexpr int64_t kRun = 4 * kLanes;
  const auto is_at_most = [&](int64_t i)
                              HWY_ATTR { return hn::Le(hn::LoadU(Full(), x + i), hn::Set(Full(), threshold)); };
  int64_t found = 0, i = 0;
  for (; i + kRun <= count; i += kRun) {
    if (hn::AllTrue(Full(), hn::And(hn::And(is_at_most(i), is_at_most(i + kLanes)),
                                    hn::And(is_at_most(i + 2 * kLanes), is_at_most(i + 3 * kLanes)))))
      continue;
    // Highway's CompressStore would copy a table of 1 KiB for each vector, on AVX2.
    uint64_t bits = 0;
    for (int64_t j = 0; j < kRun; j += kLanes) {
      std::array<uint8_t, sizeof bits> bytes{};
      hn::StoreMaskBits(Full(), hn::Not(is_at_most(i + j)), bytes.data());
      bits |= std::bit_cast<uint64_t>(bytes) << j;
    }
    for (; bits != 0; bits &= bits - 1) positions[found++] = static_cast<int32_t>(i + std::countr_zero(bits));
  }
  for (; i < count; ++i) {
    if (!(x[i] <= threshold)) positions[found++] = static_cast<int32_t>(i);
  }
  return found;
}

float magnitude(const float* x, int64_t count) {
  // As integers, the magnitudes of floats keep their order, and NaN comes above infinity.
  const hn::RebindToSigned<Full> integers;
  const auto full = static_cast<int64_t>(hn::Lanes(Full()));
  auto largest = hn::Zero(integers);
  int64_t i = 0;
  for (; i + full <= count; i += full)
    largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(hn::LoadU(Full(), x + i))));
  int32_t bits = hn::GetLane(hn::MaxOfLanes(integers, largest));
  for (; i < count; ++i) bits = std::max(bits, std::bit_cast<int32_t>(x[i]) & std::numeric_limits<int32_t>::max());
  return std::bit_cast<float>(bits);
}

double squares(const float* x, int64_t count) {
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  const auto full = static_cast<int64_t>(hn::Lanes(doubles));
  auto sums = hn::Zero(doubles);
  int64_t i = 0;
  for (; i + full <= count; i += full) {
    const auto wide = hn::PromoteTo(doubles, hn::LoadU(floats, x + i));
    sums = hn::MulAdd(wide, wide, sums);
  }
  double total = hn::GetLane(hn::SumOfLanes(doubles, sums));
  for (; i < count; ++i) total += static_cast<double>(x[i]) * x[i];
  return total;
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {

HWY_EXPORT(gather);
HWY_EXPORT(copy_each_row);
HWY_EXPORT(all_fit);
HWY_EXPORT(scatter_add);
HWY_EXPORT(accumulate);
HWY_EXPORT(add);
HWY_EXPORT(scale);
HWY_EXPORT(above);
HWY_EXPORT(magnitude);
HWY_EXPORT(squares);

bool ids_fit(std::span<const int64_t> ids, int64_t limit, std::optional<int64_t> padding) {
  return LACUNA_DISPATCH(all_fit)(ids, limit, padding);
}

void gather_rows(const PickedRows& picked, float* out) { LACUNA_DISPATCH(gather)(picked, out); }

void copy_rows(const RowView& from, const RowView& to) { LACUNA_DISPATCH(copy_each_row)(from, to); }

void scatter_add_rows(const float* values, int64_t width, std::span<const int64_t> targets, int partition,
                      int partitions, float* matrix) {
  LACUNA_DISPATCH(scatter_add)(values, width, targets, partition, partitions, matrix);
}

int64_t accumulate_rows(const float* values, int64_t width, std::span<const int64_t> targets, int64_t started,
                        float* matrix) {
  return LACUNA_DISPATCH(accumulate)(values, width, targets, started, matrix);
}

void add_floats(const float* a, const float* b, int64_t count, float* out) { LACUNA_DISPATCH(add)(a, b, count, out); }

void scale_floats(const float* x, float factor, int64_t count, float* out) {
  LACUNA_DISPATCH(scale)(x, factor, count, out);
}

int64_t find_above(std::span<const float> x, float threshold, int32_t* positions) {
  return LACUNA_DISPATCH(above)(x.data(), std::ssize(x), threshold, positions);
}

float largest_magnitude(const float* x, int64_t count) { return LACUNA_DISPATCH(magnitude)(x, count); }

double sum_of_squares(const float* x, int64_t count) { return LACUNA_DISPATCH(squares)(x, count); }

}  // namespace lacuna::detail
#endif
