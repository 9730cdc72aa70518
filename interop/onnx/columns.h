// From raw columns to table rows, as ONNX operators. They do what io/parse/block_encoding.cc does.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <lacuna/models/model.h>

#include "interop/onnx/translation.h"
#include "io/schema/schema.h"

namespace lacuna::interop {

/// Adds an input of texts for a column, and returns the number of each text among the column's values, or -1.
Name add_id_column(OnnxGraph& onnx, const io::ColumnFeature& column);

/// Adds an input for each column, and gives the model's feeds their values. The schema must be neither hashed nor
/// keyed.
void give_columns(Translation& translation, const models::Model& model, const detail::SchemaData& schema);

}  // namespace lacuna::interop
