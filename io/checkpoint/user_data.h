// A user's own metadata and vocabularies inside a checkpoint. docs/file-formats.md is the specification.
#pragma once

#include <lacuna/io/checkpoint.h>

#include "io/checkpoint/safetensors.h"

namespace lacuna::io {

/// Throws for a key that is reserved.
void store_user_data(const UserData& user_data, SafetensorsContents& contents);

}  // namespace lacuna::io
