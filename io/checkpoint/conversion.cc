#include "io/checkpoint/conversion.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "io/checkpoint/narrow_tensors.h"
#include "io/text/text.h"

namespace lacuna::io {

float from_float16(uint16_t bits) {
  const uint32_t exponent = (bits >> 10) & 0x1F;
  const uint32_t fraction = bits & 0x3FF;
  const uint32_t wide_exponent = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

namespace {

/// Sets every `stride`th element of `out`, from the first, to the tensor's elements from `first` on.
template <class Element>
void convert_run(Archive& archive, const std::string& name, int64_t first, std::span<float> out, int64_t stride,
                 float (*convert)(Element)) {
  std::vector<Element> elements((std::ssize(out) + stride - 1) / stride);
  archive.read(name, std::as_writable_bytes(std::span(elements)), first * sizeof(Element));
  for (int64_t i = 0; i < std::ssize(elements); ++i) out[i * stride] = convert(elements[i]);
}

template <class Element>
detail::ChunkSource converting(Archive& archive, const StoredTensor& tensor, float (*convert)(Element)) {
  return [&archive, tensor, convert](int64_t offset, std::span<std::byte> chunk) {
    const std::span out(reinterpret_cast<float*>(chunk.data()), chunk.size() / sizeof(float));
    const int64_t first = offset / int64_t{sizeof(float)};
    if (!tensor.transposed) return convert_run(archive, tensor.name, first, out, 1, convert);
    // Each column of the variable is a run of the file.
    const int64_t columns = archive.type_of(tensor.name).shape[0];
    const int64_t rows = archive.type_of(tensor.name).shape[1];
    for (int64_t i = 0; i < std::min(columns, std::ssize(out)); ++i) {
      const int64_t in_file = (first + i) % columns * rows + (first + i) / columns;
      convert_run(archive, tensor.name, in_file, out.subspan(i), columns, convert);
    }
  };
}

}  // namespace

void require_convertible(Archive& archive, const std::string& tensor) {
  if (holds_int8_rows(archive, tensor)) return;
  const TensorType& type = archive.type_of(tensor);
  if (type.dtype != "F32" && type.dtype != "F64" && type.dtype != "F16" && type.dtype != "BF16")
    archive.fail(fmt::format("tensor {} is {}, but F32, F64, F16 or BF16 is needed", quote(tensor), describe(type)));
  if (type.dtype != "F64") return;
  archive.for_each<double>(tensor, [&](double value) {
    if (std::isfinite(value) && std::isinf(static_cast<float>(value)))
      archive.fail(fmt::format("tensor {} holds {}, which is too large for float32", quote(tensor), value));
  });
}

void require_encodable(Archive& archive, const StoredTensor& tensor, const detail::VariableInfo& table, int64_t rows,
                       const std::function<int64_t(int64_t)>& row_at) {
  if (table.precision != detail::Precision::INT8 || holds_int8_rows(archive, tensor.name)) return;
  const detail::ChunkSource source = converted(archive, tensor);
  const int64_t at_once = detail::ceil_div(1 << 20, table.row_bytes());
  std::vector<std::byte> piece;
  for (int64_t first = 0; first < rows; first += at_once) {
    piece.resize(std::min(at_once, rows - first) * table.row_bytes());
    source(first * table.row_bytes(), piece);
    detail::require_encodable(table.precision, table.shape[1], piece, table.name,
                              [&](int64_t i) { return row_at(first + i); });
  }
}

detail::ChunkSource converted(Archive& archive, const StoredTensor& tensor) {
  if (holds_int8_rows(archive, tensor.name)) {
    if (tensor.transposed)
      archive.fail(fmt::format("tensor {} is int8, so it cannot be transposed", quote(tensor.name)));
    return decoded_int8_rows(archive, tensor.name);
  }
  const std::string& dtype = archive.type_of(tensor.name).dtype;
  if (dtype == "F16") return converting(archive, tensor, from_float16);
  if (dtype == "BF16") return converting(archive, tensor, detail::from_bfloat16);
  if (dtype == "F64")
    return converting(
        archive, tensor, +[](double value) { return static_cast<float>(value); });
  if (tensor.transposed)
    return converting(
        archive, tensor, +[](float value) { return value; });
  return
      [&archive, name = tensor.name](int64_t offset, std::span<std::byte> chunk) { archive.read(name, chunk, offset); };
}

}  // namespace lacuna::io
