// A Runtime's weights, optimizer state, seed and step count as one safetensors file.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <string>

namespace lacuna::io {

/// Atomic: whatever happens, `path` holds either what it held before or the whole new checkpoint.
void save_checkpoint(const Runtime& runtime, const std::string& path);

struct LoadOptions {
  /// For fine-tuning: reads parameters and tables, and leaves optimizer state, the seed and the step count as they are.
  bool weights_only = false;
};

/// Matches by name. Every variable of the runtime's graph, optimizer state included, must be in the file with its
/// shape; the file may hold more, so a graph without an optimizer can load a training checkpoint. To resume training,
/// load after `minimize`. A file that is refused (missing variable, damage, newer format) changes nothing.
void load_checkpoint(Runtime& runtime, const std::string& path, LoadOptions options = {});

}  // namespace lacuna::io
