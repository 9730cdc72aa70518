// A matrix product on the calling thread, by Lacuna's own kernel or by oneDNN's.
#pragma once

#include <cstdint>

namespace lacuna::detail {

/// Element (i, j) is at `data[i * row_step + j * column_step]`. One of the two steps is 1.
struct MatrixView {
  MatrixView from(int64_t row, int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
  MatrixView transposed() const { return {data, column_step, row_step}; }

  const float* data = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 0;
};

/// The size of the own kernel's largest block. A product is best cut at multiples of these.
inline constexpr int64_t kProductRowUnit = 6;
inline constexpr int64_t kProductColumnUnit = 64;

/// The depth that a product has in bfloat16, after zeros have been added. A depth that changes from step to step then
/// takes only a few values, for each of which oneDNN generates code.
int64_t rounded_depth(int64_t depth);

/// A second operand that has been laid out once for many products: in panels of `kProductColumnUnit` columns, each of
/// which is contiguous. These are oneDNN's formats BA16a64b and, in bfloat16, BA16a64b2a.
struct PackedMatrix {
  /// The depth that a panel has room for.
  int64_t padded(int64_t depth) const;
  /// The panels from this column on, which must be the first of one.
  PackedMatrix from(int64_t column, int64_t depth) const {
    return {data + column * padded(depth) / (is_rounded ? 2 : 1), is_rounded};
  }

  float* data = nullptr;
  bool is_rounded = false;
};

inline constexpr int64_t kPackedRowUnit = 16;
/// Fills the rows [begin, end) of `to`, which are counted through all its panels. Both are multiples of kPackedRowUnit.
void pack_rows(const MatrixView& b, int64_t depth, int64_t columns, int64_t begin, int64_t end, const PackedMatrix& to);

/// out = scale a b + addend, where a is [rows, depth] and b is [depth, columns].
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  MatrixView a{};
  MatrixView b{};
  /// If it has data, it is a copy of `b` that a kernel may read instead.
  PackedMatrix packed{};
  float scale = 1;
  /// Null for zeros. Row i starts at `addend + i * addend_step`, so a bias has a step of 0. It must not overlap `out`.
  const float* addend = nullptr;
  int64_t addend_step = 0;
  /// Row i starts at `out + i * out_step`.
  float* out = nullptr;
  int64_t out_step = 0;
};

/// Lacuna's kernel. It allocates nothing, and uses about 40 KiB of stack. No bit of the result changes if a product is
/// cut into parts that have more than 8 rows, and that start at multiples of `kProductColumnUnit`.
void multiply_matrices(const Product& product);

/// Sums each element's products in an order that depends on the depth alone. So no bit of an element depends on the
/// other rows and columns. With only a few rows or columns, it is slower than `multiply_matrices`. Here the addend
/// may be `out` itself.
void multiply_matrices_in_order(const Product& product);

/// Completes a product, given a b in rows that are `step` apart. Those may be its output.
void scale_and_add(const Product& product, const float* bare, int64_t step);

/// oneDNN's kernel, which needs `uses_onednn()`. With `rounds`, it rounds both operands to bfloat16 and sums their
/// products in float32, which needs `uses_bfloat16_products()`. Without, `b` must be packed and a's rows contiguous.
/// The first product of each shape generates code, which takes about 0.3 ms. Any cut may change the result's last bits.
void multiply_by_onednn(const Product& product, bool rounds);

}  // namespace lacuna::detail
