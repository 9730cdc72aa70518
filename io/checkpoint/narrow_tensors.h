// The tensors of tables that are not float32.
#pragma once

#include <string>

#include "graph/store/store.h"
#include "io/checkpoint/archive.h"

namespace lacuna::io {

/// The type of a tensor that has the same bytes as this rank's part of the variable has in memory, without gaps.
TensorType encoded_type(const detail::VariableInfo& variable);

/// Turns a tensor of the variable's plain form into one of `encoded_type`. Of a table, each chunk of `plain` must hold
/// whole rows.
TensorBytes encoded(const detail::VariableInfo& variable, TensorBytes plain);

/// True if the tensor holds the rows of an INT8 table.
bool holds_int8_rows(const Archive& archive, const std::string& tensor);

/// The tensor's type, with the shape of the values that it stands for.
TensorType type_of_values(const Archive& archive, const std::string& tensor);

/// A source of the values of a tensor that `holds_int8_rows`. The source borrows the archive.
detail::ChunkSource decoded_int8_rows(Archive& archive, const std::string& tensor);

}  // namespace lacuna::io
