// Matrix products: cutting them into parts for the threads. The activation is applied while a part is in cache.
//
// oneDNN takes the products in bfloat16 and, in training, float32 layers of at least 512 by 512. It has the
// instructions for bfloat16, AMX included, and is slightly quicker on wide layers. Any cut may change its last bits, so
// its parts depend on the shape alone, and each runs on one thread.
//
// Lacuna's kernel takes all the others, and everything on a processor without AVX-512. It reads small operands where
// they lie, generates no code, and costs no time to call. No cut changes a bit, so the cut follows the threads.
#pragma once

#include <lacuna/graph/op.h>

#include <cstdint>
#include <span>

#include "graph/runtime/frame.h"
#include "ops/dense/unary.h"
#include "ops/simd/product.h"

namespace lacuna::detail {

/// out = activation(scale a b + addend) for each position of some batch axes. The output is row-major with no gaps.
struct Gemm {
  struct Operand {
    /// The matrix of the first product.
    MatrixView matrix{};
    /// For each batch axis. They are 0 if one matrix serves every product.
    Steps steps{};
  };

  std::span<const int64_t> batch_axes{};
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Operand a{};
  Operand b{};
  /// A copy of b, if there are no batch axes.
  PackedMatrix packed{};
  /// Whether the operands may be rounded to bfloat16.
  bool may_round = false;
  float scale = 1;
  /// Null, or one row for all the rows of the output, or as large as the output.
  const float* addend = nullptr;
  bool addend_is_row = true;
  const UnaryFunction* activation = nullptr;
  float* out = nullptr;
};

/// Whether a product of these lengths is quicker in bfloat16, although its operands must be rounded first.
constexpr bool pays_to_round(int64_t rows, int64_t columns, int64_t depth) {
  // A short length that fills its last vector only in part loses more than rounding gains.
  const auto suits = [](int64_t length) { return length >= 64 || (length >= 32 && length % 16 == 0); };
  return rows >= 32 && suits(columns) && suits(depth) && columns * depth >= 2048;
}

/// Computes parts of the output in parallel. The result is bit for bit the same for any number of threads.
void run_gemm(const Kernel& kernel, const Gemm& gemm);

}  // namespace lacuna::detail
