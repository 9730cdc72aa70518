// Matrix products: cutting them into tiles for the threads.
#pragma once

#include <lacuna/graph/op.h>

#include <cstdint>

#include "ops/dense/unary.h"

namespace lacuna::detail {

/// out = activation(a b + bias) for each of `batches` products, all row-major with no gaps.
struct Gemm {
  struct Operand {
    const float* data = nullptr;
    /// True if `data` holds the operand's transpose.
    bool transposed = false;
    /// False if one matrix serves every product.
    bool batched = false;
  };

  int64_t batches = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Operand a{};
  Operand b{};
  const float* bias = nullptr;
  const UnaryFunction* activation = nullptr;
  float* out = nullptr;
};

/// Computes tiles of the output in parallel. The result is bit for bit the same for any number of threads.
void run_gemm(const Kernel& kernel, const Gemm& gemm);

}  // namespace lacuna::detail
