// Reading a variable from a tensor that another program may have stored in another type, or transposed.
#pragma once

#include <lacuna/io/checkpoint.h>

#include <functional>
#include <string>

#include "graph/store/store.h"
#include "io/checkpoint/archive.h"

namespace lacuna::io {

float from_float16(uint16_t bits);

/// Throws unless the tensor holds floats of a known type, and every finite element is also finite as a float32.
void require_convertible(Archive& archive, const std::string& tensor);

/// Throws if the table's precision cannot hold a value in the tensor's first `rows` rows. The error calls row i
/// `row_at(i)`.
void require_encodable(Archive& archive, const StoredTensor& tensor, const detail::VariableInfo& table, int64_t rows,
                       const std::function<int64_t(int64_t)>& row_at);

/// Returns a source of the tensor's elements as float32, transposed if `tensor` says so. The source borrows the
/// archive.
detail::ChunkSource converted(Archive& archive, const StoredTensor& tensor);

}  // namespace lacuna::io
