// The float32 product, which picks a method by the operands' shapes.
#include "ops/simd/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/product.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

struct Float32Terms {
  static HWY_INLINE Vector add(Vector a, Vector b, Vector sums) { return hn::MulAdd(a, b, sums); }
};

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
      multiply_in_registers<Float32Terms, 1, kVectors>(product.a.from(0, k), b,
                                                       {k == 0 ? product.bias : product.out, 0, product.out, 0}, 0);
    }
    product.b = product.b.from(0, kWidth);
    product.out += kWidth;
    if (product.bias != nullptr) product.bias += kWidth;
  }
  multiply_by_panels<Float32Terms>(product);
}

void multiply_in_order(const Product& product) { multiply_by_panels<Float32Terms>(product); }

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
  multiply_by_panels<Float32Terms>(product);
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(multiply_any);
HWY_EXPORT(multiply_in_order);

}  // namespace

void multiply_matrices(const Product& product) { LACUNA_DISPATCH(multiply_any)(product); }

void multiply_matrices_in_order(const Product& product) { LACUNA_DISPATCH(multiply_in_order)(product); }

}  // namespace lacuna::detail
#endif
