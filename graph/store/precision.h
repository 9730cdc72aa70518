// How a row of a table is stored in each precision, in memory and in files. docs/file-formats.md is the specification.
//
//   FLOAT32    The row's floats. This is the plain form.
//   BFLOAT16   The upper half of each float.
//   INT8       An unsigned byte for each value, and then the row's Int8Grid.
//
// Encoding values that came from decoding loses nothing. So code that copies a table in its plain form is exact.
#pragma once

#include <lacuna/graph/graph.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string_view>

namespace lacuna::detail {

using Precision = Table::Precision;

constexpr float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

/// Two bfloat16 numbers. A byte of an INT8 row stands for byte * scale + offset.
struct Int8Grid {
  static Int8Grid of_row(const void* row, int64_t width) {
    Int8Grid grid{};
    std::memcpy(&grid, static_cast<const std::byte*>(row) + width, sizeof grid);
    return grid;
  }

  uint16_t scale;
  uint16_t offset;
};

constexpr int64_t element_bytes(Precision precision) {
  return precision == Precision::FLOAT32 ? 4 : precision == Precision::BFLOAT16 ? 2 : 1;
}

/// The length of a stored row, in elements of `element_bytes`.
constexpr int64_t encoded_length(Precision precision, int64_t width) {
  return width + (precision == Precision::INT8 ? int64_t{sizeof(Int8Grid)} : 0);
}

constexpr int64_t encoded_bytes(Precision precision, int64_t width) {
  return encoded_length(precision, width) * element_bytes(precision);
}

/// Throws if `plain`, which is whole rows, has a value that the precision cannot hold. Only INT8 refuses any: those
/// that are not finite, or so large that decoding could overflow. The error names `table`, and `row_at(i)` for row i.
void require_encodable(Precision precision, int64_t width, std::span<const std::byte> plain, std::string_view table,
                       const std::function<int64_t(int64_t)>& row_at);

// In these three, no address need be aligned.

/// Rounds each value to the nearest that the row can hold. Check new values with `require_encodable` first.
void encode_row(Precision precision, int64_t width, const std::byte* plain, std::byte* stored);
void decode_row(Precision precision, int64_t width, const std::byte* stored, std::byte* plain);
float decode_element(Precision precision, int64_t width, const std::byte* stored, int64_t column);

}  // namespace lacuna::detail
