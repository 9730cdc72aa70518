// How a kernel finds the rows of a table.
#pragma once

#include <cstdint>

namespace lacuna::detail {

/// Rows of float32, borrowed. A kernel reaches a table's row through `row`, and does not assume that rows are adjacent.
struct RowView {
  float* row(int64_t index) const { return data + index * stride; }

  float* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  /// The number of floats from the start of one row to the start of the next. At least `width`.
  int64_t stride = 0;
};

}  // namespace lacuna::detail
