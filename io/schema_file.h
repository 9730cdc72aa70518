// A Schema as fields and tensors of a model file. docs/file-formats.md is the specification.
#pragma once

#include <string>

#include "io/archive.h"
#include "io/schema.h"

namespace lacuna::io {

/// `contents` borrows from `schema`.
void store_schema(const Schema& schema, SafetensorsContents& contents);

/// Refuses a schema that is inconsistent, or that uses an encoding of a later version.
Schema load_schema(const Archive& archive);

/// Any bytes as a U8 tensor, which borrows them: unlike a field, it need not be UTF-8.
TensorBytes text_tensor(const std::string& text);

}  // namespace lacuna::io
