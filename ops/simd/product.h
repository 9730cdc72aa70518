// A matrix product on the calling thread.
//
// The kernel is Lacuna's own. oneDNN's generated code keeps values where a signal handler overwrites them, picks its
// instruction set without regard to the other ranks', and brings OpenMP, whose settings pin a process to one core.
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

/// out = a b + bias, where a is [rows, depth] and b is [depth, columns].
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  MatrixView a{};
  MatrixView b{};
  /// One bias for each column, or null.
  const float* bias = nullptr;
  /// Row i starts at `out + i * out_step`.
  float* out = nullptr;
  int64_t out_step = 0;
};

/// The size of the kernel's largest block. A product is best cut at multiples of these.
inline constexpr int64_t kProductRowUnit = 6;
inline constexpr int64_t kProductColumnUnit = 64;

/// Computes the product. It allocates nothing, and uses about 32 KiB of stack. Cutting a product into parts of more
/// than 8 rows each does not change any bit of the result.
void multiply_matrices(const Product& product);

/// Sums each element's products in an order that depends on the depth alone. So no bit of an element depends on the
/// other rows and columns. With only a few rows or columns, it is slower than `multiply_matrices`.
void multiply_matrices_in_order(const Product& product);

/// Rounds both operands to bfloat16, and sums their products in float32. The depth must not be 0. Each thread keeps a
/// buffer of about 600 bytes for each row. Cutting a product by rows or by columns does not change any bit.
void multiply_rounded_matrices(const Product& product);

}  // namespace lacuna::detail
