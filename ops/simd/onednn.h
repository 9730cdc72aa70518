// Whether products may use oneDNN. Only its `brg` implementations are used: before version 3.11.2, its older GEMM
// kernels corrupt memory when a signal arrives.
#pragma once

#include <string>

namespace lacuna::detail {

/// Whether the processor has AVX-512, and all the ranks have the same oneDNN on the same kind of processor. Without
/// AVX-512, some versions have only their old GEMM kernels, which corrupt memory when a signal arrives.
bool uses_onednn();
/// Whether, besides, oneDNN has instructions for bfloat16: AVX512-BF16, or AMX.
bool uses_bfloat16_products();

/// Equal for two processes whose oneDNN gives the same bits.
std::string identity_of_onednn();

}  // namespace lacuna::detail
