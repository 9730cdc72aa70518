// A schema for rows that can be read only once. It is fitted to the first of them, and never changes.
#pragma once

#include "io/features/reading.h"

namespace lacuna::io {

/// Completes a planned schema from the rows of `sample`: its classes, buckets, fields and scales. The schema is then
/// keyed. Returns the number of those rows.
int64_t fit_keyed_schema(SchemaPlan& plan, RawBlock sample, const SchemaOptions& options);

}  // namespace lacuna::io
