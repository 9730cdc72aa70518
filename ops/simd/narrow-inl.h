// The columns of a product that fill at most half a vector, such as those of an attention head of width 8, or the last
// 4 of 36. This header is read once for each of Highway's targets.
//
// Each column gets `Group` neighbouring lanes, and is multiplied by as many neighbouring elements of a. If a's rows are
// contiguous, those elements are from several depths, and the lanes are added up at the end. Otherwise they are from
// several rows, and the lanes are taken apart at the end.
#if defined(LACUNA_OPS_SIMD_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPS_SIMD_NARROW_INL_H
#undef LACUNA_OPS_SIMD_NARROW_INL_H
#else
#define LACUNA_OPS_SIMD_NARROW_INL_H
#endif

#include <cstring>

#include "ops/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

#if HWY_TARGET <= HWY_AVX2 && HWY_ARCH_X86

template <int Group>
class NarrowProduct {
 public:
  /// `b` may be in `buffer`, which must have room for a vector for each depth.
  static HWY_NOINLINE void multiply(const MatrixView a, const Panel b, const Sums sums, int64_t rows, float* buffer) {
    const auto spread = hn::IndicesFromVec(Full(), hn::ShiftRight<Group / 2>(lane_numbers()));
    const auto row_of_b = [&](int64_t k) HWY_ATTR {
      return hn::TableLookupLanes(load_first(b.data + k * b.row_step, b.columns), spread);
    };
    if (a.column_step != 1) {
      for (int64_t k = 0; k < b.depth; ++k) hn::Store(row_of_b(k), Full(), buffer + k * kLanes);
      for (int64_t row = 0; row < rows; row += int64_t{kSums} * Group) by_rows(a, buffer, b, sums, row, rows);
      return;
    }
    for (int64_t k = 0; k < b.depth; k += Group) {
      // The last group ends with the depth, and has zeros for what the one before it covers.
      const int64_t first = std::min(k, b.depth - Group);
      Vector group = hn::Zero(Full());
      LACUNA_UNROLLED for (int i = 0; i < Group; ++i) {
        if (first + i >= k) group = hn::IfThenElse(from_member(i), row_of_b(first + i), group);
      }
      hn::Store(group, Full(), buffer + k / Group * kLanes);
    }
    int64_t row = 0;
    for (; row + kSums / 2 < rows; row += kSums) by_depths<kSums>(a, buffer, b, sums, row, rows);
    if (row < rows) by_depths<kSums / 2>(a, buffer, b, sums, row, rows);
  }

 private:
  /// So many sums must be under way to keep both multipliers busy.
  static constexpr int kSums = 8;
  using Integers = hn::RebindToSigned<Full>;
  using Columns = hn::CappedTag<float, kLanes / Group>;

  static HWY_INLINE auto lane_numbers() { return hn::Iota(Integers(), 0); }
  /// The lanes of each group, from this member on.
  static HWY_INLINE auto from_member(int32_t member) {
    const auto members = hn::And(lane_numbers(), hn::Set(Integers(), Group - 1));
    return hn::RebindMask(Full(), hn::Gt(members, hn::Set(Integers(), member - 1)));
  }

  static HWY_INLINE Vector repeat_group(const float* from) {
    if constexpr (Group == 4) return hn::LoadDup128(Full(), from);
    double pair = 0;
    std::memcpy(&pair, from, sizeof pair);
    return hn::BitCast(Full(), hn::Set(hn::Repartition<double, Full>(), pair));
  }

  /// Stores one member of each group as a row of the output.
  static HWY_INLINE void store_row(Vector groups, int32_t member, int64_t columns, const Sums& sums, int64_t row) {
    const auto sources = hn::And(hn::Add(hn::ShiftLeft<Group / 2>(lane_numbers()), hn::Set(Integers(), member)),
                                 hn::Set(Integers(), kLanes - 1));
    const auto half = hn::LowerHalf(hn::TableLookupLanes(groups, hn::IndicesFromVec(Full(), sources)));
    if constexpr (Group == 2) {
      sums.store(Columns(), half, row, 0, columns);
    } else {
      sums.store(Columns(), hn::LowerHalf(half), row, 0, columns);
    }
  }

  template <int Rows>
  static HWY_INLINE void by_depths(const MatrixView& a, const float* groups, const Panel& b, const Sums& sums,
                                   int64_t first, int64_t end) {
    Vector block[Rows];
    const float* rows[Rows];
    LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) {
      block[i] = hn::Zero(Full());
      rows[i] = a.data + std::min(first + i, end - 1) * a.row_step;
    }
    int64_t k = 0;
    for (; k + Group <= b.depth; k += Group, groups += kLanes) {
      const Vector factors = hn::Load(Full(), groups);
      LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) block[i] =
          hn::MulAdd(repeat_group(rows[i] + k), factors, block[i]);
    }
    if (k < b.depth) {
      // An infinity in a must not meet one of the zeros.
      const auto is_new = from_member(static_cast<int32_t>(k + Group - b.depth));
      LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) {
        block[i] = hn::MulAdd(hn::IfThenElseZero(is_new, repeat_group(rows[i] + b.depth - Group)),
                              hn::Load(Full(), groups), block[i]);
      }
    }
    LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) {
      Vector total = hn::Add(block[i], hn::Shuffle2301(block[i]));
      if constexpr (Group == 4) total = hn::Add(total, hn::Shuffle1032(total));
      if (first + i < end) store_row(total, 0, b.columns, sums, first + i);
    }
  }

  static HWY_INLINE void by_rows(const MatrixView& a, const float* spread, const Panel& b, const Sums& sums,
                                 int64_t first, int64_t end) {
    Vector block[kSums];
    int64_t starts[kSums];
    LACUNA_UNROLLED for (int i = 0; i < kSums; ++i) {
      block[i] = hn::Zero(Full());
      starts[i] = std::min(first + int64_t{i} * Group, end - Group);
    }
    const float* column = a.data;
    for (int64_t k = 0; k < b.depth; ++k, column += a.column_step) {
      const Vector factors = hn::Load(Full(), spread + k * kLanes);
      LACUNA_UNROLLED for (int i = 0; i < kSums; ++i) block[i] =
          hn::MulAdd(repeat_group(column + starts[i]), factors, block[i]);
    }
    LACUNA_UNROLLED for (int i = 0; i < kSums; ++i) {
      LACUNA_UNROLLED for (int member = 0; member < Group; ++member) {
        if (starts[i] + member >= first + int64_t{i} * Group)
          store_row(block[i], member, b.columns, sums, starts[i] + member);
      }
    }
  }
};

/// How many of the last columns are worth multiplying apart from the others. Groups of depths change the order of the
/// sums, so that choice must not depend on the number of rows.
HWY_INLINE int64_t narrow_columns(const Product& product, int64_t depth) {
  const int64_t last = product.columns % kLanes;
  return (product.a.column_step == 1 || product.rows > 8) && depth >= 16 && last <= kLanes / 2 ? last : 0;
}

HWY_INLINE void multiply_narrow(const MatrixView& a, const Panel& b, const Sums& sums, int64_t rows, float* buffer) {
  if constexpr (kLanes == 16) {
    if (b.columns <= 4) return NarrowProduct<kLanes / 4>::multiply(a, b, sums, rows, buffer);
  }
  NarrowProduct<2>::multiply(a, b, sums, rows, buffer);
}

#else

HWY_INLINE int64_t narrow_columns(const Product& /*product*/, int64_t /*depth*/) { return 0; }
HWY_INLINE void multiply_narrow(const MatrixView& /*a*/, const Panel& /*b*/, const Sums& /*sums*/, int64_t /*rows*/,
                                float* /*buffer*/) {}

#endif

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
