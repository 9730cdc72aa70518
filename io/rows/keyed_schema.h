// Fitting the schema of a stream to its first rows.
#pragma once

#include "io/parse/parsed_block.h"
#include "io/rows/reading.h"

namespace lacuna::io {

/// Completes `plan.schema` from the good rows of `block`, and makes it keyed. The block needs only its text or its
/// table, and is left with those rows alone, parsed under the keyed schema.
void fit_keyed_schema(SchemaPlan& plan, ParsedBlock& block, const SchemaOptions& options);

}  // namespace lacuna::io
