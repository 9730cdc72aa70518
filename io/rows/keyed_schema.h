// Fitting the schema of a stream to its first rows, and reading whole files with such a schema.
#pragma once

#include "io/parse/parsed_block.h"
#include "io/rows/reading.h"

namespace lacuna::io {

/// Completes `plan.schema` from the good rows of `block`, and makes it keyed. The block needs only its text or its
/// table, and is left with those rows alone, parsed under the keyed schema.
void fit_keyed_schema(SchemaPlan& plan, ParsedBlock& block, const SchemaOptions& options);

/// Reads labelled rows with a keyed schema, which does not change. Every rank of the team reads them all.
Dataset read_keyed_rows(const std::vector<std::string>& paths, const Schema& schema, const ReadOptions& options);

}  // namespace lacuna::io
