// Writing an OnnxGraph to a file.
#pragma once

#include <lacuna/interop/onnx.h>

#include <cstdint>
#include <string>

#include "interop/onnx/onnx_graph.h"

namespace lacuna::interop {

/// Protobuf cannot read a message of 2 GiB or more.
inline constexpr int64_t kMostMessageBytes = INT32_MAX;

/// If the model would take more than `most_bytes`, its large tensors go into a data file beside it. Each write gives
/// that file a new name, so that replacing the model replaces both at once. The older data file is then removed.
OnnxSummary write_onnx(OnnxGraph graph, const std::string& path, int64_t most_bytes = kMostMessageBytes);

}  // namespace lacuna::interop
