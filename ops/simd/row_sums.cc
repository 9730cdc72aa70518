// Sums of many rows, kept in registers.
#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ops/simd/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/row_sums.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/stored_rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// Sums kVectors vectors of each row, from `column` on, for each of the source's segments. Vectors that would pass the
/// end of the row are moved back to end with it, and so repeat some of the work of those before.
template <int kVectors, class D, class Source>
HWY_NOINLINE void sum_columns(D d, const Source source, int64_t width, int64_t column, float* out) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t last = std::min(column + (kVectors - 1) * lanes, width - lanes);
  const auto offset = [&](int k) { return k + 1 == kVectors ? last : column + k * lanes; };
  for (int64_t segment = 0, i = source.begin(); segment < source.count; ++segment, out += width) {
    decltype(hn::Zero(d)) sums[kVectors];
#pragma GCC unroll 8
    for (int k = 0; k < kVectors; ++k) sums[k] = hn::Zero(d);
    for (const int64_t end = source.end(segment); i < end; ++i) {
      if (column == 0) source.prefetch(i);
      if (source.skips(i)) continue;
      const auto [row, scale] = source.at(i);
#pragma GCC unroll 8
      for (int k = 0; k < kVectors; ++k)
        sums[k] = hn::MulAdd(load_floats(d, row, offset(k)), hn::Set(d, scale), sums[k]);
    }
#pragma GCC unroll 8
    for (int k = 0; k < kVectors; ++k) hn::StoreU(sums[k], d, out + offset(k));
  }
}

/// Sums as many vectors from `column` on as the row has left, but at most kMost. Returns the next column.
template <int kMost, class D, class Source>
HWY_INLINE int64_t sum_next_columns(D d, const Source& source, int64_t width, int64_t column, float* out) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  if constexpr (kMost > 1) {
    if (width - column <= (kMost - 1) * lanes) return sum_next_columns<kMost - 1>(d, source, width, column, out);
  }
  sum_columns<kMost>(d, source, width, column, out);
  return column + kMost * lanes;
}

/// Each number of vectors is a kernel to compile, so a rarely used source divides the most vectors by `kFewer`.
template <int kFewer = 1, class Source>
void sum_segments(const Source& source, int64_t width, float* out) {
  for (int64_t column = 0; column < width;) {
    if (width >= kLanes) {
      column = sum_next_columns<8 / kFewer>(Full(), source, width, column, out);
    } else if (width >= static_cast<int64_t>(hn::Lanes(Quad()))) {
      column = sum_next_columns<4 / kFewer>(Quad(), source, width, column, out);
    } else {
      column = sum_next_columns<3 / kFewer>(Single(), source, width, column, out);
    }
  }
}

template <Precision kPrecision>
struct BagSource {
  int64_t begin() const { return offsets[0]; }
  int64_t end(int64_t bag) const { return offsets[bag + 1]; }
  bool skips(int64_t i) const { return picked.rows[i] == picked.padding; }
  HWY_INLINE auto at(int64_t i) const {
    return std::pair(stored_row<kPrecision>(picked.matrix, picked.rows[i]),
                     picked.scales != nullptr ? picked.scales[i] : 1);
  }
  HWY_INLINE void prefetch(int64_t i) const { prefetch_picked<kPrecision>(picked, i + look_ahead); }

  PickedRows picked;
  const int64_t* offsets;
  int64_t count;
  int64_t look_ahead = rows_ahead(encoded_bytes(kPrecision, picked.width()) / int64_t{sizeof(float)});
};

template <class Rows>
struct GroupSource : PositionGroups {
  int64_t begin() const { return PositionGroups::begin; }
  int64_t end(int64_t group) const { return ends[group]; }
  static bool skips(int64_t /*i*/) { return false; }
  HWY_INLINE ScaledRow at(int64_t i) const { return rows.at(positions[i] & ~kLastOfGroup); }
  static void prefetch(int64_t /*i*/) {}

  Rows rows;
};

struct SeveralLookups {
  HWY_INLINE ScaledRow at(int64_t position) const {
    const SpreadRows& rows = lookups[lookup_of[position]];
    return rows.at(position - rows.positions_before);
  }

  const SpreadRows* lookups;
  const int32_t* lookup_of;
};

/// Sums rows of width 1 with no weights, as in a linear model. The fewer instructions the loop has, the further ahead
/// the processor can run, and the more table reads it can overlap.
template <class IsPadding>
HWY_INLINE void sum_plain_numbers(const RowView table, std::span<const int64_t> rows, std::span<const int64_t> offsets,
                                  const IsPadding is_padding, float* out) {
  static constexpr float kZero = 0;
  const auto number = [&](int64_t row) { return is_padding(row) ? &kZero : table.row(row); };
  const int64_t* row = rows.data() + offsets[0];
  const int64_t ahead = rows_ahead(1);
  for (const int64_t offset : offsets.subspan(1)) {
    const int64_t reach = offset + ahead <= std::ssize(rows) ? ahead : 0;
    float sum = 0;
    for (; row < rows.data() + offset; ++row) {
      prefetch(number(row[reach]));
      sum += *number(*row);
    }
    *out++ = sum;
  }
}

template <Precision kPrecision>
void sum_stored_rows(const PickedRows& picked, std::span<const int64_t> offsets, float* out) {
  const BagSource<kPrecision> source{picked, offsets.data(), std::ssize(offsets) - 1};
  sum_segments<kPrecision == Precision::INT8 ? 2 : 1>(source, picked.width(), out);
}

void bag_sums(const PickedRows& picked, std::span<const int64_t> offsets, float* out) {
  if (picked.matrix.precision == Precision::BFLOAT16) return sum_stored_rows<Precision::BFLOAT16>(picked, offsets, out);
  if (picked.matrix.precision == Precision::INT8) return sum_stored_rows<Precision::INT8>(picked, offsets, out);
  if (picked.width() != 1 || picked.scales != nullptr) return sum_stored_rows<Precision::FLOAT32>(picked, offsets, out);
  if (picked.padding) {
    const auto is_padding = [padding = *picked.padding](int64_t row) { return row == padding; };
    return sum_plain_numbers(picked.matrix, picked.rows, offsets, is_padding, out);
  }
  const auto never = [](int64_t /*row*/) { return false; };
  if (picked.matrix.stride == 1)
    return sum_plain_numbers(adjacent_numbers(picked.matrix), picked.rows, offsets, never, out);
  sum_plain_numbers(picked.matrix, picked.rows, offsets, never, out);
}

template <class Rows>
HWY_INLINE void sum_each_group(const GroupSource<Rows> source, int64_t width, float* out) {
  if (width > 1 || source.count == 0) return sum_segments(source, width, out);
  // Most groups have one or two positions, and a branch on their ends would cost more than their sums.
  const Single d;
  const hn::RebindToUnsigned<Single> bits;
  auto sum = hn::Zero(d);
  for (int64_t i = source.begin(), end = source.end(source.count - 1); i < end; ++i) {
    const ScaledRow term = source.at(i);
    const uint32_t is_last = source.positions[i] / PositionGroups::kLastOfGroup;
    sum = hn::MulAdd(hn::LoadU(d, term.row), hn::Set(d, term.scale), sum);
    hn::StoreU(sum, d, out);
    sum = hn::And(sum, hn::BitCast(d, hn::Set(bits, is_last - 1)));
    out += is_last;
  }
}

void group_sums(std::span<const SpreadRows> lookups, const int32_t* lookup_of, const PositionGroups& groups,
                float* out) {
  if (lookups.size() == 1) return sum_each_group<SpreadRows>({groups, lookups[0]}, lookups[0].width, out);
  sum_each_group<SeveralLookups>({groups, {lookups.data(), lookup_of}}, lookups[0].width, out);
}

HWY_FLATTEN bool scatter_spread(const SpreadRows rows, std::span<const int64_t> targets, std::optional<int64_t> padding,
                                int partition, int partitions, int64_t matrix_rows, float* matrix) {
  const auto is_outside = [=](int64_t target) {
    return static_cast<uint64_t>(target) >= static_cast<uint64_t>(matrix_rows);
  };
  if (rows.width == 1 && rows.step == 0 && rows.scales == nullptr && !padding && partitions == 1) {
    for (const float* value = rows.values; !targets.empty();
         value += rows.run_step, targets = targets.subspan(rows.run)) {
      const float term = *value;
      for (const int64_t target : targets.first(rows.run)) {
        if (is_outside(target)) return false;
        matrix[target] += term;
      }
    }
    return true;
  }
  for (int64_t i = 0; i < std::ssize(targets); ++i) {
    if (targets[i] == padding || !is_in_partition(targets[i], partition, partitions)) continue;
    if (is_outside(targets[i])) return false;
    const ScaledRow term = rows.at(i);
    float* const sum = matrix + targets[i] * rows.width;
    for_lanes(rows.width, [&](auto d, int64_t k) HWY_ATTR {
      hn::StoreU(hn::MulAdd(hn::LoadU(d, term.row + k), hn::Set(d, term.scale), hn::LoadU(d, sum + k)), d, sum + k);
    });
  }
  return true;
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {

HWY_EXPORT(bag_sums);
HWY_EXPORT(group_sums);
HWY_EXPORT(scatter_spread);

void sum_bags(const PickedRows& picked, std::span<const int64_t> offsets, float* out) {
  // A longer bag is summed in chunks, as a reduction is, or its rounding error would grow with its length.
  constexpr int64_t kChunk = 1024;
  const auto sums = LACUNA_DISPATCH(bag_sums);
  while (offsets.size() > 1) {
    const auto long_bag =
        std::ranges::adjacent_find(offsets, [](int64_t begin, int64_t end) { return end - begin > kChunk; });
    if (long_bag == offsets.end()) return sums(picked, offsets, out);
    const int64_t before = long_bag - offsets.begin();
    sums(picked, offsets.first(before + 1), out);
    out += before * picked.width();
    std::vector<double> total(picked.width());
    for (int64_t begin = long_bag[0]; begin < long_bag[1]; begin += kChunk) {
      sums(picked, std::array{begin, std::min(begin + kChunk, long_bag[1])}, out);
      for (int64_t k = 0; k < picked.width(); ++k) total[k] += out[k];
    }
    out = std::ranges::copy(total, out).out;
    offsets = offsets.subspan(before + 1);
  }
}

void sum_groups(std::span<const SpreadRows> lookups, const int32_t* lookup_of, const PositionGroups& groups,
                float* out) {
  LACUNA_DISPATCH(group_sums)(lookups, lookup_of, groups, out);
}

bool scatter_spread_rows(const SpreadRows& rows, std::span<const int64_t> targets, std::optional<int64_t> padding,
                         int partition, int partitions, int64_t matrix_rows, float* matrix) {
  return LACUNA_DISPATCH(scatter_spread)(rows, targets, padding, partition, partitions, matrix_rows, matrix);
}

}  // namespace lacuna::detail
#endif
