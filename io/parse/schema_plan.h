// Choosing a new schema's features.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/parse/later_cells.h"
#include "io/parse/source.h"
#include "io/schema/schema.h"

namespace lacuna::io {

/// Throws for options that are invalid for any file.
void check_schema_options(const SchemaOptions& options);

/// Returns a schema whose features have no values yet. The kind of a column is guessed from `sample`, the first rows.
/// If a program has revised the options, they may give a kind to a column that is no longer used. `later` takes the
/// place of `sample` for its columns.
detail::SchemaData plan_csv_schema(const SchemaOptions& options, const CsvHead& head, const RawBlock& sample,
                                   std::vector<std::string>& notes, bool is_revised = false,
                                   const LaterCells* later = nullptr);
/// `table` is the head of a table that holds a sparse matrix, and is empty for a text file.
detail::SchemaData plan_sparse_schema(const SchemaOptions& options, Format format, const std::string& path,
                                      const std::optional<CsvHead>& table);

}  // namespace lacuna::io
