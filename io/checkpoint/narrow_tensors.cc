#include "io/checkpoint/narrow_tensors.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace lacuna::io {

using detail::Precision;

TensorType encoded_type(const detail::VariableInfo& variable) {
  if (variable.precision == Precision::FLOAT32) return {variable.is_counter ? "I64" : "F32", variable.held_shape()};
  return {variable.precision == Precision::BFLOAT16 ? "BF16" : "U8",
          {variable.held_rows(), detail::encoded_length(variable.precision, variable.shape[1])}};
}

TensorBytes encoded(const detail::VariableInfo& variable, TensorBytes plain) {
  if (variable.precision == Precision::FLOAT32) return plain;
  const auto copy_to = [variable, copy_plain = std::move(plain.copy_to)](const TensorBytes::Sink& sink) {
    const int64_t plain_bytes = variable.row_bytes(), stored_bytes = variable.stored_row_bytes();
    std::vector<std::byte> stored;
    copy_plain([&](std::span<const std::byte> chunk) {
      const int64_t rows = std::ssize(chunk) / plain_bytes;
      stored.resize(rows * stored_bytes);
      for (int64_t row = 0; row < rows; ++row)
        detail::encode_row(variable.precision, variable.shape[1], &chunk[row * plain_bytes],
                           &stored[row * stored_bytes]);
      sink(stored);
    });
  };
  return {encoded_type(variable), copy_to};
}

bool holds_int8_rows(const Archive& archive, const std::string& tensor) {
  const TensorType& type = archive.type_of(tensor);
  return type.dtype == "U8" && type.shape.size() == 2 && type.shape[1] > int64_t{sizeof(detail::Int8Grid)} &&
         !archive.is_foreign();
}

TensorType type_of_values(const Archive& archive, const std::string& tensor) {
  TensorType type = archive.type_of(tensor);
  if (holds_int8_rows(archive, tensor)) type.shape[1] -= sizeof(detail::Int8Grid);
  return type;
}

detail::ChunkSource decoded_int8_rows(Archive& archive, const std::string& tensor) {
  const int64_t width = type_of_values(archive, tensor).shape[1];
  return [&archive, tensor, width](int64_t offset, std::span<std::byte> chunk) {
    const int64_t plain_bytes = width * int64_t{sizeof(float)};
    const int64_t stored_bytes = detail::encoded_bytes(Precision::INT8, width);
    const int64_t first = offset / plain_bytes;
    const int64_t rows = detail::ceil_div(offset + std::ssize(chunk), plain_bytes) - first;
    std::vector<std::byte> stored(rows * stored_bytes), plain(rows * plain_bytes);
    archive.read(tensor, stored, first * stored_bytes);
    for (int64_t row = 0; row < rows; ++row)
      detail::decode_row(Precision::INT8, width, &stored[row * stored_bytes], &plain[row * plain_bytes]);
    std::copy_n(plain.begin() + offset % plain_bytes, chunk.size(), chunk.begin());
  };
}

}  // namespace lacuna::io
