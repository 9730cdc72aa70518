// The texts that an ONNX file lists for a column's values, since it cannot work out what a text stands for.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "io/schema/schema.h"

namespace lacuna::interop {

/// Calls `use` with each of the `values` and then with its other spellings, each with the number that the column reads
/// it as. A text may come twice. A large vocabulary gets only the commonest spellings.
void for_each_spelling(const io::ColumnFeature& column, const io::Vocabulary& values,
                       const std::function<void(std::string text, int32_t number)>& use);

}  // namespace lacuna::interop
