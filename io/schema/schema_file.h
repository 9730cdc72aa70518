// A schema inside a checkpoint. docs/file-formats.md is the specification.
#pragma once

#include <lacuna/io/dataset.h>

#include "io/checkpoint/archive.h"
#include "io/checkpoint/variables.h"

namespace lacuna::io {

/// Adds the schema to `contents`. The new tensors borrow the schema's memory.
void store_schema(const Schema& schema, SafetensorsContents& contents);
/// Adds the vocabularies' hash tables, so that `load_schema` can map them and need not build them.
void store_indexes(const Schema& schema, SafetensorsContents& contents);
/// Reads the schema, and verifies the tensors that hold it.
Schema load_schema(Archive& archive);

/// Throws, naming the archive, unless `grown` is `saved` or extends it.
TableGrowth growth_between(const Schema& saved, const Schema& grown, const Archive& archive);

}  // namespace lacuna::io
