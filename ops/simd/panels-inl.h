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
HWY_INLINE Vector load_first(const float* from, int64_t count) {
  if (count >= kLanes) return hn::LoadU(Full(), from);
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN float lanes[kLanes] = {};
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return hn::Load(Full(), lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Full(), count), Full(), from);
#endif
}

HWY_INLINE void store_first(Vector values, int64_t count, float* to) {
  if (count >= kLanes) return hn::StoreU(values, Full(), to);
  hn::BlendedStore(values, hn::FirstN(Full(), count), Full(), to);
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
  /// Null for zeros.
  const float* start;
  int64_t start_step;
  float* out;
  int64_t out_step;
};

/// `Terms::add(a, b, sums)` adds the products of two vectors to the sums.
template <class Terms, int Rows, int Vectors>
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
      LACUNA_UNROLLED for (int j = 0; j < Vectors; ++j) block[i][j] = Terms::add(factor, row[j], block[i][j]);
    }
  }
  LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) {
    LACUNA_UNROLLED for (int j = 0; j < Vectors; ++j) {
      const int64_t count = j + 1 < Vectors ? kLanes : b.columns - j * kLanes;
      Vector sum = block[i][j];
      if (sums.start != nullptr)
        sum = hn::Add(sum, load_first(sums.start + (first_row + i) * sums.start_step + j * kLanes, count));
      store_first(sum, count, sums.out + (first_row + i) * sums.out_step + j * kLanes);
    }
  }
}

/// The rows [begin, end), in blocks of `Rows` and then in shorter ones.
template <class Terms, int Rows, int Vectors>
HWY_NOINLINE void multiply_rows(const MatrixView a, const Panel b, const Sums sums, int64_t begin, int64_t end) {
  for (; begin + Rows <= end; begin += Rows) multiply_in_registers<Terms, Rows, Vectors>(a, b, sums, begin);
  if constexpr (Rows > 1) {
    if (begin < end) multiply_rows<Terms, (Rows > 4 ? 4 : Rows / 2), Vectors>(a, b, sums, begin, end);
  }
}

template <class Terms, int Vectors = kBlockVectors>
HWY_INLINE void multiply_panel(const MatrixView& a, const Panel& b, const Sums& sums, int64_t rows) {
  if constexpr (Vectors > 1) {
    if (b.columns <= (Vectors - 1) * kLanes) return multiply_panel<Terms, Vectors - 1>(a, b, sums, rows);
  }
  // Eight sums must be under way to keep both multipliers busy.
  multiply_rows<Terms, (Vectors == 1 ? 8 : kBlockRows), Vectors>(a, b, sums, 0, rows);
}

#if HWY_TARGET != HWY_SCALAR
/// Four floats from `from`, four from `from + step`, and so on.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* from, int64_t step) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, from + hn::MaxLanes(half) / 4 * step, step), load_quads(half, from, step));
  }
}

/// Turns a vector's worth of columns, each with four neighbouring elements, into four rows.
HWY_INLINE void transpose_quads(const float* from, int64_t column_step, float* to, int64_t row_step) {
  const auto columns = [&](int64_t i) HWY_ATTR { return load_quads(Full(), from + i * column_step, 4 * column_step); };
  const Vector c0 = columns(0), c1 = columns(1), c2 = columns(2), c3 = columns(3);
  const Vector low02 = hn::InterleaveLower(Full(), c0, c2), high02 = hn::InterleaveUpper(Full(), c0, c2);
  const Vector low13 = hn::InterleaveLower(Full(), c1, c3), high13 = hn::InterleaveUpper(Full(), c1, c3);
  hn::Store(hn::InterleaveLower(Full(), low02, low13), Full(), to);
  hn::Store(hn::InterleaveUpper(Full(), low02, low13), Full(), to + row_step);
  hn::Store(hn::InterleaveLower(Full(), high02, high13), Full(), to + 2 * row_step);
  hn::Store(hn::InterleaveUpper(Full(), high02, high13), Full(), to + 3 * row_step);
}
#endif

/// For a b whose columns are contiguous: copies at most a vector's worth of them, and pads the rows with zeros.
HWY_INLINE void copy_columns(const MatrixView& b, int64_t columns, int64_t depth, float* to, int64_t row_step) {
  int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; columns == kLanes && k + 4 <= depth; k += 4) {
    // Four turns go through a line of each column, and fetch that line of the next panel's.
    for (int64_t j = k / 4 % 4; j < kLanes; j += 4) prefetch(b.from(k, kPanelWidth + j).data);
    transpose_quads(b.data + k, b.column_step, to + k * row_step, row_step);
  }
#endif
  for (; k < depth; ++k) {
    hn::Store(hn::Zero(Full()), Full(), to + k * row_step);
    for (int64_t j = 0; j < columns; ++j) to[k * row_step + j] = b.data[j * b.column_step + k];
  }
}

inline HWY_NOINLINE Panel copy_panel(const MatrixView b, int64_t columns, int64_t depth, float* buffer) {
  const int64_t width = round_up(columns, kLanes);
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

/// The depth is cut into about equal parts, one for each panel. Each part is summed by itself and then added to the
/// output, which also keeps the rounding error small.
inline int64_t panel_depth_for(int64_t depth) {
  return depth <= kPanelDepth ? kPanelDepth : round_up(ceil_div(depth, ceil_div(depth, kPanelDepth)), 4);
}

/// With `adds`, the product is added to what the output holds, and the bias is ignored.
template <class Terms>
void multiply_by_panels(const Product& product, bool adds = false) {
  HWY_ALIGN float buffer[kPanelWidth * kPanelDepth];
  const int64_t panel_depth = panel_depth_for(product.depth);
  for (int64_t k = 0; k == 0 || k < product.depth; k += panel_depth) {
    const int64_t depth = std::min(panel_depth, product.depth - k);
    for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
      const MatrixView b = product.b.from(k, column);
      const int64_t columns = std::min(kPanelWidth, product.columns - column);
      const bool pays_to_copy = product.rows > int64_t{2} * kBlockRows && b.row_step > kPanelWidth;
      const Panel panel = b.column_step != 1 || columns % kLanes != 0 || pays_to_copy
                              ? copy_panel(b, columns, depth, buffer)
                              : Panel{b.data, b.row_step, columns, depth};
      float* const out = product.out + column;
      const float* const bias = product.bias != nullptr ? product.bias + column : nullptr;
      const bool is_first = k == 0 && !adds;
      multiply_panel<Terms>(product.a.from(0, k), panel,
                            {is_first ? bias : out, is_first ? 0 : product.out_step, out, product.out_step},
                            product.rows);
    }
  }
}

}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
