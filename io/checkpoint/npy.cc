#include "io/checkpoint/npy.h"

#include <fmt/format.h>

#include <array>
#include <vector>

#include "io/checkpoint/conversion.h"
#include "io/text/cell_values.h"
#include "io/text/lists.h"

namespace lacuna::io {
namespace {

/// The header is a Python dictionary, such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }.
std::string_view npy_field(const InputFile& file, std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) file.fail(fmt::format("the file is corrupted: its header has no {}", key));
  const std::string_view rest = trim(header.substr(colon + 1));
  return trim(rest.substr(0, rest.starts_with('(') ? rest.find(')') + 1 : rest.find_first_of(",}")));
}

}  // namespace

NpyMatrix::NpyMatrix(const std::string& path) : file_(path) {
  constexpr uint32_t kLongestHeader = 65'535;
  std::array<uint8_t, 2> version{};
  file_.read_at(kNpyMagic.size(), std::as_writable_bytes(std::span(version)));
  if (version[0] < 1 || version[0] > 3) file_.fail(fmt::format("version {} of .npy cannot be read", version[0]));
  uint32_t length = 0;
  const std::span length_bytes = std::as_writable_bytes(std::span(&length, 1)).first(version[0] == 1 ? 2 : 4);
  start_ = kNpyMagic.size() + version.size();
  file_.read_at(start_, length_bytes);
  if (length > kLongestHeader) file_.fail("its header is too long for that of a matrix");
  std::string header(length, '\0');
  file_.read_at(start_ + length_bytes.size(), std::as_writable_bytes(std::span(header)));
  start_ += length_bytes.size() + length;

  const std::string_view type = inside(npy_field(file_, header, "descr"), {"''", "\"\""});
  if (type != "<f2" && type != "<f4" && type != "<f8")
    file_.fail(fmt::format("the array's type is {}; convert it with astype(\"float32\")", quote(type)));
  element_bytes_ = type[2] - '0';
  is_by_column_ = npy_field(file_, header, "fortran_order") == "True";
  const std::string_view shape = npy_field(file_, header, "shape");
  std::vector<int64_t> sizes;
  for_each_item(inside(shape, {"()"}), ',', false, [&](std::string_view size) {
    if (!size.empty()) sizes.push_back(parse<int64_t>(size).value_or(-1));
  });
  if (sizes.size() != 2 || sizes[0] < 0 || sizes[1] < 1)
    file_.fail(fmt::format("the array's shape is {}, but a matrix with a row for each value is needed", quote(shape)));
  rows_ = sizes[0];
  width_ = sizes[1];
  const auto bytes = static_cast<int64_t>(file_.size() - start_);
  if (bytes / element_bytes_ / width_ != rows_ || bytes != rows_ * width_ * element_bytes_)
    file_.fail(
        fmt::format("the file is truncated or corrupted: {} bytes do not fit the shape {}", bytes, quote(shape)));
}

void NpyMatrix::read(int64_t first, std::span<float> out) const {
  if (!is_by_column_) return read_run(first * width_, out, 1);
  for (int64_t column = 0; column < width_; ++column) read_run(column * rows_ + first, out.subspan(column), width_);
}

void NpyMatrix::read_run(int64_t first, std::span<float> out, int64_t stride) const {
  const auto convert = [&]<class Element>(float (*widen)(Element)) {
    std::vector<Element> elements((std::ssize(out) + stride - 1) / stride);
    file_.read_at(start_ + first * sizeof(Element), std::as_writable_bytes(std::span(elements)));
    for (int64_t i = 0; i < std::ssize(elements); ++i) out[i * stride] = widen(elements[i]);
  };
  if (element_bytes_ == 2) return convert(from_float16);
  element_bytes_ == 4 ? convert(+[](float value) { return value; }) : convert(to_float);
}

}  // namespace lacuna::io
