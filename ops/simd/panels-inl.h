// The loops of a matrix product. This header is read once for each of Highway's targets.
//
// The output is made in blocks that fit the registers. For each step along the depth, a block loads a few vectors of b
// and multiplies them by single elements of a. So a is read where it lies, and b is copied into a panel that stays in
// the first-level cache while all the rows pass over it.
#if defined(LACUNA_OPS_SIMD_PANELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LACUNA_OPS_SIMD_PANELS_INL_H
#undef LACUNA_OPS_SIMD_PANELS_INL_H
#else
#define LACUNA_OPS_SIMD_PANELS_INL_H
#endif

#include "graph/system/buffer.h"
#include "ops/simd/lanes-inl.h"
#include "ops/simd/product.h"

// The loops over a block must be unrolled at any level of optimisation, or the block does not stay in registers.
#define LACUNA_UNROLLED _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {

using Vector = hn::Vec<Full>;

/// AVX-512 has 32 registers, and the others have 16.
inline constexpr int kBlockVectors = kLanes == 16 ? 4 : 2;
inline constexpr int kBlockRows = HWY_NATIVE_FMA ? kProductRowUnit : 4;
inline constexpr int64_t kPanelWidth = kBlockVectors * kLanes;
static_assert(kProductColumnUnit % kPanelWidth == 0);
inline constexpr int64_t kPanelDepth = kLanes == 16 ? 128 : 256;

/// The first `count` lanes, and zeros in the others. Nothing is read past them.
template <class D = Full>
HWY_INLINE hn::Vec<D> load_first(const float* from, int64_t count, D d = {}) {
  constexpr int64_t kCount = hn::MaxLanes(D());
  if (count >= kCount) return hn::LoadU(d, from);
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN float lanes[kCount] = {};
  for (int64_t i = 0; i < kCount; ++i) lanes[i] = i < count ? from[i] : 0;
  return hn::Load(d, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(d, count), d, from);
#endif
}

/// Some columns of b, for a part of the depth. A whole number of vectors can be read from each row.
struct Panel {
  const float* data;
  int64_t row_step;
  int64_t columns;
  int64_t depth;
};

/// What a panel's products are added to, and where the sums go.
struct Sums {
  /// Completes and stores the first `count` of some neighbouring products.
  template <class D>
  HWY_INLINE void store(D d, hn::Vec<D> products, int64_t row, int64_t column, int64_t count) const {
    products = start == nullptr
                   ? hn::Mul(products, hn::Set(d, scale))
                   : hn::MulAdd(products, hn::Set(d, scale), load_first(start + row * start_step + column, count, d));
    float* const to = out + row * out_step + column;
    count >= static_cast<int64_t>(hn::MaxLanes(d)) ? hn::StoreU(products, d, to)
                                                   : hn::BlendedStore(products, hn::FirstN(d, count), d, to);
  }

  /// The products' factor.
  float scale;
  /// Null for zeros.
  const float* start;
  int64_t start_step;
  float* out;
  int64_t out_step;
};

template <int Rows, int Vectors>
HWY_INLINE void multiply_in_registers(const MatrixView& a, const Panel& b, const Sums& sums, int64_t first_row) {
  Vector block[Rows][Vectors];
  LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) {
    LACUNA_UNROLLED for (int j = 0; j < Vectors; ++j) block[i][j] = hn::Zero(Full());
  }
  const float* a_column = a.from(first_row, 0).data;
  const float* b_row = b.data;
  // Meanwhile the next block's elements of a are fetched: the rows below in turn or, in a transposed a, the next line.
  // A narrow block has no time to spare for that.
  const int64_t ahead = a.row_step == 1 ? kFloatsInLine : Rows * a.row_step;
#pragma GCC unroll 2
  for (int64_t k = b.depth; k > 0; --k, a_column += a.column_step, b_row += b.row_step) {
    if constexpr (Rows >= kBlockRows && Vectors > 2) prefetch(a_column + ahead + (k & 7) * a.row_step);
    Vector row[Vectors];
    LACUNA_UNROLLED for (int j = 0; j < Vectors; ++j) row[j] = hn::LoadU(Full(), b_row + j * kLanes);
    LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) {
      const Vector factor = hn::Set(Full(), a_column[i * a.row_step]);
      LACUNA_UNROLLED for (int j = 0; j < Vectors; ++j) block[i][j] = hn::MulAdd(factor, row[j], block[i][j]);
    }
  }
  LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) {
    LACUNA_UNROLLED for (int j = 0; j < Vectors; ++j) {
      sums.store(Full(), block[i][j], first_row + i, j * kLanes, j + 1 < Vectors ? kLanes : b.columns - j * kLanes);
    }
  }
}

/// The rows [begin, end), in blocks of `Rows` and then in shorter ones.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_rows(const MatrixView a, const Panel b, const Sums sums, int64_t begin, int64_t end) {
  // Two blocks of 4 rows are quicker than one of 6 and one of 2.
  for (; begin + Rows <= end && (Rows != 6 || end - begin != 8); begin += Rows)
    multiply_in_registers<Rows, Vectors>(a, b, sums, begin);
  if constexpr (Rows > 1) {
    if (begin < end) multiply_rows<(Rows > 4 ? 4 : Rows / 2), Vectors>(a, b, sums, begin, end);
  }
}

template <int Vectors = kBlockVectors>
HWY_INLINE void multiply_panel(const MatrixView& a, const Panel& b, const Sums& sums, int64_t rows) {
  if constexpr (Vectors > 1) {
    if (b.columns <= (Vectors - 1) * kLanes) return multiply_panel<Vectors - 1>(a, b, sums, rows);
  }
  // Eight sums must be under way to keep both multipliers busy.
  multiply_rows<(Vectors == 1 || (Vectors < 4 && kLanes == 16) ? 8 : kBlockRows), Vectors>(a, b, sums, 0, rows);
}

#if HWY_TARGET != HWY_SCALAR
/// Four floats from each of the columns `first`, `first + 4` and so on. `column(i)` is where column i starts.
template <class D, class Column>
HWY_INLINE hn::Vec<D> load_quads(D d, const Column& column, int64_t first) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, column(first));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, column, first + hn::MaxLanes(half)), load_quads(half, column, first));
  }
}

/// Turns a vector's worth of columns, each with four neighbouring elements, into four rows.
template <class Column>
HWY_INLINE void transpose_quads(const Column& column, float* to, int64_t row_step) {
  const auto columns = [&](int64_t i) HWY_ATTR { return load_quads(Full(), column, i); };
  const Vector c0 = columns(0), c1 = columns(1), c2 = columns(2), c3 = columns(3);
  const Vector low02 = hn::InterleaveLower(Full(), c0, c2), high02 = hn::InterleaveUpper(Full(), c0, c2);
  const Vector low13 = hn::InterleaveLower(Full(), c1, c3), high13 = hn::InterleaveUpper(Full(), c1, c3);
  hn::Store(hn::InterleaveLower(Full(), low02, low13), Full(), to);
  hn::Store(hn::InterleaveUpper(Full(), low02, low13), Full(), to + row_step);
  hn::Store(hn::InterleaveLower(Full(), high02, high13), Full(), to + 2 * row_step);
  hn::Store(hn::InterleaveUpper(Full(), high02, high13), Full(), to + 3 * row_step);
}
#endif

/// For a b whose columns are contiguous: copies at most a vector's worth of them, and pads the rows with the last.
HWY_INLINE void copy_columns(const MatrixView& b, int64_t columns, int64_t depth, float* to, int64_t row_step) {
  int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; columns == kLanes && k + 4 <= depth; k += 4) {
    // Four turns go through a line of each column, and fetch that line of the next panel's.
    for (int64_t j = k / 4 % 4; depth > kFloatsInLine && j < kLanes; j += 4) prefetch(b.from(k, kPanelWidth + j).data);
    transpose_quads([&](int64_t j) { return b.data + k + j * b.column_step; }, to + k * row_step, row_step);
  }
  for (; depth >= 4 && k < depth; k += 4) {
    k = std::min(k, depth - 4);
    transpose_quads([&](int64_t j) { return b.data + k + std::min(j, columns - 1) * b.column_step; }, to + k * row_step,
                    row_step);
  }
#endif
  for (; k < depth; ++k) {
    for (int64_t j = 0; j < kLanes; ++j) to[k * row_step + j] = b.data[std::min(j, columns - 1) * b.column_step + k];
  }
}

/// The rows of the copy are `width` apart, which must be a whole number of vectors.
inline HWY_NOINLINE Panel copy_panel(const MatrixView b, int64_t columns, int64_t depth, float* buffer, int64_t width) {
  if (b.column_step == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < columns; j += kLanes)
        hn::Store(load_first(b.from(k, j).data, columns - j), Full(), buffer + k * width + j);
    }
  } else {
    for (int64_t j = 0; j < columns; j += kLanes)
      copy_columns(b.from(0, j), std::min(kLanes, columns - j), depth, buffer + j, width);
  }
  return {buffer, width, columns, depth};
}

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
