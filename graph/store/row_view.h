// How a kernel finds the rows of a table.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/store/precision.h"

namespace lacuna::detail {

/// Some rows, borrowed. A kernel does not assume that the rows of a table are adjacent, nor that they are float32. The
/// functions of ops/simd/rows.h read every precision.
struct RowView {
  /// `Element` must be the type that `precision` stores.
  template <class Element = float>
  Element* row(int64_t index) const {
    return static_cast<Element*>(data) + index * stride;
  }
  /// The rows [begin, end).
  RowView sub(int64_t begin, int64_t end) const { return {address(begin), end - begin, width, stride, precision}; }
  /// Reads any precision, slowly.
  float at(int64_t index, int64_t column) const { return decode_element(precision, width, address(index), column); }
  std::byte* address(int64_t index) const {
    return static_cast<std::byte*>(data) + index * stride * element_bytes(precision);
  }

  void* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  /// The number of stored elements from the start of one row to the start of the next. At least `width`.
  int64_t stride = 0;
  Precision precision = Precision::FLOAT32;
};

}  // namespace lacuna::detail
