// From raw columns to table rows, as ONNX operators. They do what io/parse/block_encoding.cc does.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "interop/onnx/translation.h"
#include "io/schema/schema.h"

namespace lacuna::interop {

/// Adds an input of texts for a column, and returns the number of each text among the column's values, or -1.
Name add_id_column(OnnxGraph& onnx, const io::ColumnFeature& column);

/// The parts of an `io::Batch`. A part that the schema lacks has no name.
struct EncodedColumns {
  Name ids{};
  Parts bags{};
  std::vector<Parts> separate_bags{};
};

/// Adds an input for each column. The schema must be neither hashed nor keyed.
EncodedColumns add_columns(OnnxGraph& onnx, const detail::SchemaData& schema);

}  // namespace lacuna::interop
