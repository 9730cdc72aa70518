// A Runtime's weights, optimizer state, seed and step count as one safetensors file.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <map>
#include <string>

namespace lacuna::io {

/// Atomic: whatever happens, `path` holds either what it held before or the whole new checkpoint.
/// Weights or optimizer state that are not finite never replace a file: that throws NonFiniteError. To look at them,
/// save to a new path. A frozen variable may hold infinities.
void save_checkpoint(const Runtime& runtime, const std::string& path);

/// The tensor of a file that holds a variable.
struct StoredTensor {
  /// Empty for the variable's own.
  std::string name{};
  /// It is [columns, rows] for a variable of [rows, columns], as the weight of PyTorch's nn.Linear is.
  bool transposed = false;
};

struct LoadOptions {
  /// For fine-tuning: reads parameters and tables, and leaves optimizer state, the seed and the step count as they are.
  /// The file may then be any safetensors file, with weights of F32, F64, F16 or BF16.
  bool weights_only = false;
  /// By the variable's name, for those that the file holds under another name or transposed.
  std::map<std::string, StoredTensor> stored_as{};
};

/// Matches by name. Every variable of the runtime's graph, optimizer state included, must be in the file with its
/// shape; the file may hold more, so a graph without an optimizer can load a training checkpoint. To resume training,
/// load after `minimize`. A file that is refused (missing variable, damage, newer format) changes nothing.
void load_checkpoint(Runtime& runtime, const std::string& path, const LoadOptions& options = {});

}  // namespace lacuna::io
