// Finding a value that training saw in another spelling. pandas writes True and 2025-04-03 14:30:00 where Polars writes
// true and 2025-04-03T14:30:00.000000, and a table has no spelling of its own.
#pragma once

#include <cstdint>
#include <string_view>

#include "io/schema/schema.h"

namespace lacuna::io {

/// Fills each column's `instants`. Call it whenever the schema's vocabularies have been loaded or have grown.
void index_instants(detail::SchemaData& schema);

/// For a text that is not among the column's values, the number of the same truth value or time, or kUnseen. If the
/// text is `from_table`, 7 and 7.0 match too, since one missing value turns a pandas column of integers into floats.
int32_t find_other_spelling(const ColumnFeature& column, std::string_view text, bool from_table);

}  // namespace lacuna::io
