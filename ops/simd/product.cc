// The output is made in blocks that fit the registers. For each step along the depth, a block loads a few vectors of b
// and multiplies them by single elements of a. So a is read where it lies, and b is copied into a panel that stays in
// the first-level cache while all the rows pass over it.
#include "ops/simd/product.h"

#include "graph/system/buffer.h"

// The loops over a block must be unrolled at any level of optimisation, or the block does not stay in registers.
#define LACUNA_UNROLLED _Pragma("GCC unroll 8")

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/product.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Full>;

/// AVX-512 has 32 registers, and the others have 16.
constexpr int kBlockVectors = kLanes == 16 ? 4 : 2;
constexpr int kBlockRows = HWY_NATIVE_FMA ? kProductRowUnit : 4;
constexpr int64_t kPanelWidth = kBlockVectors * kLanes;
static_assert(kProductColumnUnit % kPanelWidth == 0);
constexpr int64_t kPanelDepth = kLanes == 16 ? 128 : 256;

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

template <int Rows, int Vectors>
HWY_INLINE void multiply_block(const MatrixView& a, const Panel& b, const Sums& sums, int64_t first_row) {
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
      const int64_t count = j + 1 < Vectors ? kLanes : b.columns - j * kLanes;
      Vector sum = block[i][j];
      if (sums.start != nullptr)
        sum = hn::Add(sum, load_first(sums.start + (first_row + i) * sums.start_step + j * kLanes, count));
      store_first(sum, count, sums.out + (first_row + i) * sums.out_step + j * kLanes);
    }
  }
}

/// The rows [begin, end), in blocks of `Rows` and then in shorter ones.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_rows(const MatrixView a, const Panel b, const Sums sums, int64_t begin, int64_t end) {
  for (; begin + Rows <= end; begin += Rows) multiply_block<Rows, Vectors>(a, b, sums, begin);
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
  multiply_rows<(Vectors == 1 ? 8 : kBlockRows), Vectors>(a, b, sums, 0, rows);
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

HWY_NOINLINE Panel copy_panel(const MatrixView b, int64_t columns, int64_t depth, float* buffer) {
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
int64_t panel_depth_for(int64_t depth) {
  return depth <= kPanelDepth ? kPanelDepth : round_up(ceil_div(depth, ceil_div(depth, kPanelDepth)), 4);
}

void multiply_by_panels(const Product& product) {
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
      multiply_panel(product.a.from(0, k), panel,
                     {k == 0 ? bias : out, k == 0 ? 0 : product.out_step, out, product.out_step}, product.rows);
    }
  }
}

/// Sets `out[i * out_step]` to the dot product of `x` and row i of a matrix.
template <int Rows>
HWY_INLINE void dot_block(const float* rows, int64_t row_step, const float* x, int64_t depth, float* out,
                          int64_t out_step) {
  Vector sums[Rows];
  LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) sums[i] = hn::Zero(Full());
  const auto add = [&](int64_t k, int64_t count) HWY_ATTR {
    const Vector factors = load_first(x + k, count);
    LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) {
      sums[i] = hn::MulAdd(load_first(rows + i * row_step + k, count), factors, sums[i]);
    }
  };
  int64_t k = 0;
  for (; k + kLanes <= depth; k += kLanes) add(k, kLanes);
  if (k < depth) add(k, depth - k);
  LACUNA_UNROLLED for (int i = 0; i < Rows; ++i) out[i * out_step] = hn::GetLane(hn::SumOfLanes(Full(), sums[i]));
}

/// For an output with a few rows or columns, whose operands are both contiguous along the depth.
void multiply_by_dots(const Product& product) {
  const bool is_tall = product.rows >= product.columns;
  const MatrixView many = is_tall ? product.a : product.b.transposed();
  const MatrixView few = is_tall ? product.b.transposed() : product.a;
  const int64_t count = std::max(product.rows, product.columns);
  const int64_t many_step = is_tall ? product.out_step : 1;
  const int64_t few_step = is_tall ? 1 : product.out_step;
  for (int64_t i = 0; i < count;) {
    const bool is_whole_block = i + 4 <= count;
    for (int64_t j = 0; j < std::min(product.rows, product.columns); ++j) {
      (is_whole_block ? dot_block<4> : dot_block<1>)(many.from(i, 0).data, many.row_step, few.from(j, 0).data,
                                                     product.depth, product.out + i * many_step + j * few_step,
                                                     many_step);
    }
    i += is_whole_block ? 4 : 1;
  }
  for (int64_t i = 0; product.bias != nullptr && i < product.rows; ++i) {
    for (int64_t j = 0; j < product.columns; ++j) product.out[i * product.out_step + j] += product.bias[j];
  }
}

/// For one row of a, and a b whose rows are contiguous. A single row needs a wider block to keep the multipliers busy.
void multiply_one_row(Product product) {
  constexpr int kVectors = 8;
  constexpr int64_t kWidth = kVectors * kLanes;
  const int64_t panel_depth = panel_depth_for(product.depth);
  for (; product.columns >= kWidth; product.columns -= kWidth) {
    for (int64_t k = 0; k == 0 || k < product.depth; k += panel_depth) {
      const Panel b{product.b.from(k, 0).data, product.b.row_step, kWidth, std::min(panel_depth, product.depth - k)};
      multiply_block<1, kVectors>(product.a.from(0, k), b, {k == 0 ? product.bias : product.out, 0, product.out, 0}, 0);
    }
    product.b = product.b.from(0, kWidth);
    product.out += kWidth;
    if (product.bias != nullptr) product.bias += kWidth;
  }
  multiply_by_panels(product);
}

void multiply_any(const Product& product) {
  const bool is_contiguous_in_depth = product.a.column_step == 1 && product.b.row_step == 1;
  const int64_t few = std::min(product.rows, product.columns);
  if (is_contiguous_in_depth && few <= kLanes / 2 && 16 * few <= product.depth + 8) return multiply_by_dots(product);
  // A column is stored as a row is, and a row fills the vectors.
  if (product.columns == 1 && product.out_step == 1 && product.a.row_step == 1 && product.bias == nullptr) {
    return multiply_one_row({.rows = 1,
                             .columns = product.rows,
                             .depth = product.depth,
                             .a = product.b.transposed(),
                             .b = product.a.transposed(),
                             .out = product.out});
  }
  if (product.rows == 1 && product.b.column_step == 1) return multiply_one_row(product);
  multiply_by_panels(product);
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(multiply_any);

}  // namespace

void multiply_matrices(const Product& product) { LACUNA_DISPATCH(multiply_any)(product); }

}  // namespace lacuna::detail
#endif
