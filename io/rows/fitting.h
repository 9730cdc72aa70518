// The choices that a new schema makes once all its rows have been read.
#pragma once

#include "io/rows/stored_rows.h"

namespace lacuna::io {

/// Cuts the buckets, and decides whether each ordered column holds ids, amounts or both. A column of ids loses its
/// buckets, in the schema, the codes and the rows. `ranks` is null unless the rows are split.
void fit_columns(detail::StoredRows& rows, Codes& codes, detail::SchemaData& schema, const detail::Ranks* ranks);

/// Splits the buckets in which the new rows of an extended schema would be crowded, as when their range has moved.
void refine_buckets(const detail::StoredRows& rows, detail::SchemaData& schema, const detail::Ranks* ranks);

/// Gives separate bags to the fields that the rows of libffm have. If there are too many, none gets any, and a note
/// that starts with `name` says so.
void fit_fields(detail::StoredRows& rows, detail::SchemaData& schema, const std::string& name,
                const detail::Ranks* ranks);

}  // namespace lacuna::io
