#include "graph/store/precision.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/store/bfloat16-inl.h"

namespace lacuna::detail {
namespace {

constexpr uint16_t kBfloat16Nan = 0x7FC0;
/// The widest row then spans 2^127, which is finite. Every grid has this value on it, so rounding never passes it.
constexpr float kLargestInInt8 = 0x1p126F;

template <class Element>
Element unaligned_element(const std::byte* elements, int64_t index) {
  Element element{};
  std::memcpy(&element, elements + index * sizeof element, sizeof element);
  return element;
}

/// A finite value stays finite.
uint16_t nearest_bfloat16(float value) {
  constexpr float kLargest = from_bfloat16(0x7F7F);
  if (std::isfinite(value)) value = std::clamp(value, -kLargest, kLargest);
  return hwy::HWY_NAMESPACE::GetLane(HWY_NAMESPACE::rounded_words(hwy::HWY_NAMESPACE::CappedTag<float, 1>(), &value)) >>
         16;
}

uint16_t bfloat16_at_most(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + (value < 0 ? 0xFFFF : 0)) >> 16;
}

/// The scale is a power of two, and the offset is a multiple of the scale. That costs half a bit on average. In return,
/// zero stays zero, and a decoded row lies exactly on the grid that it gets when it is encoded again.
Int8Grid grid_for(float lowest, float highest) {
  constexpr double kSteps = std::numeric_limits<uint8_t>::max();
  const double floor = from_bfloat16(bfloat16_at_most(lowest));
  const double least = std::max<double>((highest - floor) / kSteps, std::numeric_limits<float>::min());
  if (std::isinf(least)) return {kBfloat16Nan, kBfloat16Nan};
  for (double scale = std::ldexp(1, std::ilogb(least));; scale *= 2) {
    const double offset = std::floor(floor / scale) * scale;
    if (highest <= offset + kSteps * scale)
      return {bfloat16_at_most(static_cast<float>(scale)), bfloat16_at_most(static_cast<float>(offset))};
  }
}

void encode_int8(int64_t width, const std::byte* plain, std::byte* stored) {
  auto lowest = unaligned_element<float>(plain, 0), highest = lowest;
  bool is_finite = true;
  for (int64_t i = 0; i < width; ++i) {
    const auto value = unaligned_element<float>(plain, i);
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
    is_finite = is_finite && std::isfinite(value);
  }
  const Int8Grid grid = is_finite ? grid_for(lowest, highest) : Int8Grid{kBfloat16Nan, kBfloat16Nan};
  const double scale = from_bfloat16(grid.scale), offset = from_bfloat16(grid.offset);
  for (int64_t i = 0; i < width; ++i) {
    const double steps = (unaligned_element<float>(plain, i) - offset) / scale;
    stored[i] = static_cast<std::byte>(std::isfinite(steps) ? std::lround(steps) : 0);
  }
  std::memcpy(stored + width, &grid, sizeof grid);
}

}  // namespace

void require_encodable(Precision precision, int64_t width, std::span<const std::byte> plain, std::string_view table,
                       const std::function<int64_t(int64_t)>& row_at) {
  if (precision != Precision::INT8) return;
  for (int64_t i = 0; i < std::ssize(plain) / int64_t{sizeof(float)}; ++i) {
    const auto value = unaligned_element<float>(plain.data(), i);
    if (std::abs(value) <= kLargestInInt8) continue;
    throw Error(
        fmt::format("row {} of int8 table \"{}\" cannot hold {}; int8 holds numbers from -{:.2g} to {:.2g}, so use "
                    "bfloat16 or float32",
                    row_at(i / width), table, value, kLargestInInt8, kLargestInInt8));
  }
}

void encode_row(Precision precision, int64_t width, const std::byte* plain, std::byte* stored) {
  if (precision == Precision::INT8) return encode_int8(width, plain, stored);
  if (precision == Precision::FLOAT32) {
    std::copy_n(plain, encoded_bytes(precision, width), stored);
    return;
  }
  for (int64_t i = 0; i < width; ++i) {
    const uint16_t half = nearest_bfloat16(unaligned_element<float>(plain, i));
    std::memcpy(stored + i * sizeof half, &half, sizeof half);
  }
}

float decode_element(Precision precision, int64_t width, const std::byte* stored, int64_t column) {
  if (precision == Precision::FLOAT32) return unaligned_element<float>(stored, column);
  if (precision == Precision::BFLOAT16) return from_bfloat16(unaligned_element<uint16_t>(stored, column));
  const Int8Grid grid = Int8Grid::of_row(stored, width);
  return static_cast<float>(stored[column]) * from_bfloat16(grid.scale) + from_bfloat16(grid.offset);
}

void decode_row(Precision precision, int64_t width, const std::byte* stored, std::byte* plain) {
  if (precision == Precision::FLOAT32) {
    std::copy_n(stored, encoded_bytes(precision, width), plain);
    return;
  }
  for (int64_t i = 0; i < width; ++i) {
    const float value = decode_element(precision, width, stored, i);
    std::memcpy(plain + i * sizeof value, &value, sizeof value);
  }
}

}  // namespace lacuna::detail
