// The float32 product, which picks a method by the operands' shapes.
#include "ops/simd/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/product.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/narrow-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// The depth is cut into about equal parts, one for each panel. Each part is summed by itself and then added to the
/// output, which also keeps the rounding error small.
int64_t panel_depth_for(int64_t depth) {
  return depth <= kPanelDepth ? kPanelDepth : round_up(ceil_div(depth, ceil_div(depth, kPanelDepth)), 4);
}

/// Where the products of the depths from `k` on go, for the columns from `column` on.
HWY_INLINE Sums sums_of(const Product& product, int64_t k, int64_t column) {
  float* const out = product.out + column;
  if (k > 0) return {product.scale, out, product.out_step, out, product.out_step};
  return {product.scale, product.addend != nullptr ? product.addend + column : nullptr, product.addend_step, out,
          product.out_step};
}

/// Only `may_narrow` lets a column's sums depend on which column it is.
void multiply_by_panels(const Product& product, bool may_narrow) {
  HWY_ALIGN float buffer[kPanelWidth * kPanelDepth];
  const bool is_packed = product.packed.data != nullptr && !product.packed.is_rounded;
  const int64_t panel_depth = panel_depth_for(product.depth);
  for (int64_t k = 0; k == 0 || k < product.depth; k += panel_depth) {
    const int64_t depth = std::min(panel_depth, product.depth - k);
    const MatrixView a = product.a.from(0, k);
    const auto b_from = [&](int64_t column) {
      if (!is_packed) return product.b.from(k, column);
      const int64_t within = column % kProductColumnUnit;
      return MatrixView{product.packed.from(column - within, product.depth).data, kProductColumnUnit, 1}.from(k,
                                                                                                              within);
    };
    const int64_t narrow = may_narrow ? narrow_columns(product, depth) : 0;
    const int64_t wide = product.columns - narrow;
    for (int64_t column = 0; column < wide; column += kPanelWidth) {
      const MatrixView b = b_from(column);
      const int64_t columns = std::min(kPanelWidth, wide - column);
      const bool pays_to_copy = (product.rows > int64_t{2} * kBlockRows && b.row_step > kPanelWidth) ||
                                (product.rows >= 64 && b.row_step % kLanes != 0);
      const Panel panel = b.column_step != 1 || (columns % kLanes != 0 && !is_packed) || pays_to_copy
                              ? copy_panel(b, columns, depth, buffer, round_up(columns, kLanes))
                              : Panel{b.data, b.row_step, columns, depth};
      multiply_panel(a, panel, sums_of(product, k, column), product.rows);
    }
    if (narrow == 0) continue;
    const MatrixView b = b_from(wide);
    const Panel panel =
        b.column_step != 1 ? copy_panel(b, narrow, depth, buffer, kLanes) : Panel{b.data, b.row_step, narrow, depth};
    multiply_narrow(a, panel, sums_of(product, k, wide), product.rows, buffer);
  }
}

void finish_product(const Product& product, const float* bare, int64_t step) {
  if (product.scale == 1 && product.addend == nullptr && bare == product.out) return;
  const Sums sums = sums_of(product, 0, 0);
  for (int64_t i = 0, columns = product.columns; i < product.rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLanes)
      sums.store(Full(), load_first(bare + i * step + j, columns - j), i, j, columns - j);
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
  finish_product(product, product.out, product.out_step);
}

/// For one row of a, and a b whose rows are contiguous. A single row needs a wider block to keep the multipliers busy.
void multiply_one_row(Product product, bool may_narrow) {
  product.packed = {};
  constexpr int kVectors = 8;
  constexpr int64_t kWidth = kVectors * kLanes;
  const int64_t panel_depth = panel_depth_for(product.depth);
  for (; product.columns >= kWidth; product.columns -= kWidth) {
    for (int64_t k = 0; k == 0 || k < product.depth; k += panel_depth) {
      const Panel b{product.b.from(k, 0).data, product.b.row_step, kWidth, std::min(panel_depth, product.depth - k)};
      multiply_in_registers<1, kVectors>(product.a.from(0, k), b, sums_of(product, k, 0), 0);
    }
    product.b = product.b.from(0, kWidth);
    product.out += kWidth;
    if (product.addend != nullptr) product.addend += kWidth;
  }
  multiply_by_panels(product, may_narrow);
}

void multiply_in_order(const Product& product) { multiply_by_panels(product, false); }

void multiply_any(const Product& product) {
  const bool is_contiguous_in_depth = product.a.column_step == 1 && product.b.row_step == 1;
  const int64_t few = std::min(product.rows, product.columns);
  // For short rows, adding up a whole vector's lanes would take longer than the products.
  const bool prefers_narrow =
      narrow_columns(product, product.depth) == product.columns && (product.columns > 1 || product.depth < 4 * kLanes);
  if (is_contiguous_in_depth && few <= kLanes / 2 && 16 * few <= product.depth + 8 && !prefers_narrow)
    return multiply_by_dots(product);
  // A column is stored as a row is, and a row fills the vectors.
  if (product.columns == 1 && product.out_step == 1 && product.a.row_step == 1 && product.addend == nullptr) {
    return multiply_one_row({.rows = 1,
                             .columns = product.rows,
                             .depth = product.depth,
                             .a = product.b.transposed(),
                             .b = product.a.transposed(),
                             .scale = product.scale,
                             .out = product.out},
                            false);
  }
  if (product.rows == 1 && product.b.column_step == 1) return multiply_one_row(product, true);
  multiply_by_panels(product, true);
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(multiply_any);
HWY_EXPORT(multiply_in_order);
HWY_EXPORT(finish_product);

}  // namespace

void multiply_matrices(const Product& product) { LACUNA_DISPATCH(multiply_any)(product); }

void scale_and_add(const Product& product, const float* bare, int64_t step) {
  LACUNA_DISPATCH(finish_product)(product, bare, step);
}

void multiply_matrices_in_order(const Product& product) { LACUNA_DISPATCH(multiply_in_order)(product); }

}  // namespace lacuna::detail
#endif
