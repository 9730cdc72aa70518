// A checkpoint as part of a larger file, such as a model that also holds its vocabularies.
#pragma once

#include <lacuna/io/checkpoint.h>

#include <string>

#include "io/archive.h"

namespace lacuna::io {

/// As `save_checkpoint`, with `extras` beside the variables. Their tensors have reserved names.
void save_variables(const Runtime& runtime, const std::string& path, SafetensorsContents extras);

/// As `load_checkpoint`.
void load_variables(Runtime& runtime, const Archive& archive, LoadOptions options);

}  // namespace lacuna::io
