// Matrix products: cutting them into parts for the threads.
#pragma once

#include <lacuna/graph/op.h>

#include <cstdint>
#include <span>

#include "graph/runtime/frame.h"
#include "ops/dense/unary.h"
#include "ops/simd/product.h"

namespace lacuna::detail {

/// out = activation(a b + bias) for each position of some batch axes. The output is row-major with no gaps.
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
  const float* bias = nullptr;
  const UnaryFunction* activation = nullptr;
  float* out = nullptr;
};

/// Computes parts of the output in parallel. The result is bit for bit the same for any number of threads.
void run_gemm(const Kernel& kernel, const Gemm& gemm);

}  // namespace lacuna::detail
