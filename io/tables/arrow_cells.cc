#include "io/tables/arrow_cells.h"

#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "io/tables/value_text.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

float half_to_float(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float special =
      fraction == 0 ? std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN();
  const float size = exponent == 31  ? special
                     : exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                                     : std::ldexp(static_cast<float>(1024 + fraction), exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

/// One value of a string view array.
struct ByteView {
  static constexpr int32_t kMostInline = 12;

  int32_t length;
  /// A short value has its bytes in place of these three.
  int32_t prefix;
  int32_t buffer;
  int32_t offset;
};

inline bool bit_at(const void* bits, int64_t at) {
  return (static_cast<const uint8_t*>(bits)[at >> 3] >> (at & 7) & 1) != 0;
}

/// A `null_count` of -1 means that the nulls have not been counted.
inline bool may_have_nulls(const ArrowArray& array) { return array.null_count != 0 && array.buffers[0] != nullptr; }

}  // namespace

bool has_nulls(const ArrowArray& array) {
  if (!may_have_nulls(array)) return false;
  for (int64_t at = array.offset; at < array.offset + array.length; ++at) {
    if (!bit_at(array.buffers[0], at)) return true;
  }
  return false;
}

template <class Value>
Value ArrowCells::load(int64_t cell, int buffer) const {
  // Arrow only recommends that buffers be aligned.
  Value value;
  std::memcpy(&value, static_cast<const char*>(array_->buffers[buffer]) + (first_ + cell) * sizeof value, sizeof value);
  return value;
}

inline bool ArrowCells::bit(int64_t cell, int buffer) const { return bit_at(array_->buffers[buffer], first_ + cell); }

inline bool ArrowCells::is_null(int64_t cell) const {
  if (type_->kind == ArrowType::Kind::NULLS) return true;
  return may_have_nulls(*array_) && !bit(cell, 0);
}

inline int64_t ArrowCells::integer(int64_t cell, int buffer) const {
  if (type_->width == 8) return load<int64_t>(cell, buffer);
  const bool is_signed = type_->kind != ArrowType::Kind::UNSIGNED;
  if (type_->width == 4) return is_signed ? int64_t{load<int32_t>(cell, buffer)} : load<uint32_t>(cell, buffer);
  if (type_->width == 2) return is_signed ? int64_t{load<int16_t>(cell, buffer)} : load<uint16_t>(cell, buffer);
  return is_signed ? int64_t{load<int8_t>(cell, buffer)} : load<uint8_t>(cell, buffer);
}

inline std::string_view ArrowCells::bytes(int64_t cell) const {
  const auto part = [&](int64_t buffer, int64_t offset, int64_t length) {
    return std::string_view(static_cast<const char*>(array_->buffers[buffer]) + offset, length);
  };
  if (type_->kind == ArrowType::Kind::BYTES) return part(2, integer(cell), integer(cell + 1) - integer(cell));
  if (type_->kind != ArrowType::Kind::BYTE_VIEWS) return part(1, (first_ + cell) * type_->width, type_->width);
  const auto view = load<ByteView>(cell);
  if (view.length > ByteView::kMostInline) return part(2 + view.buffer, view.offset, view.length);
  return part(1, (first_ + cell) * int64_t{sizeof view} + int64_t{sizeof view.length}, view.length);
}

double ArrowCells::number(int64_t cell) const {
  if (is_null(cell)) return std::numeric_limits<double>::quiet_NaN();
  if (type_->kind == ArrowType::Kind::SIGNED) return static_cast<double>(integer(cell));
  if (type_->kind == ArrowType::Kind::UNSIGNED) return static_cast<double>(static_cast<uint64_t>(integer(cell)));
  if (type_->width == 8) return load<double>(cell);
  return type_->width == 4 ? load<float>(cell) : half_to_float(load<uint16_t>(cell));
}

inline std::string_view ArrowCells::own_text(int64_t cell, TextArena& arena) const {
  using Kind = ArrowType::Kind;
  const ArrowType& type = *type_;
  if (type.kind == Kind::BYTES || type.kind == Kind::BYTE_VIEWS || type.kind == Kind::FIXED_BYTES)
    return type.is_text ? trim(bytes(cell)) : bytes(cell);
  if (type.kind == Kind::BOOLEAN) return (type.width == 0 ? bit(cell, 1) : integer(cell) != 0) ? "True" : "False";
  return arena.add([&](char* out) {
    switch (type.kind) {
      case Kind::SIGNED: return write_integer(out, integer(cell));
      case Kind::UNSIGNED:
        return std::to_chars(out, out + TextArena::kLongestText, static_cast<uint64_t>(integer(cell))).ptr;
      case Kind::FLOAT: return write_float(out, number(cell), type.width < 8);
      case Kind::DECIMAL: return write_decimal(out, bytes(cell), type.scale);
      case Kind::UUID: return write_uuid(out, bytes(cell));
      case Kind::DATE: return write_date(out, integer(cell));
      case Kind::TIME: return write_time(out, {integer(cell), type.scale});
      case Kind::TIMESTAMP:
        return type.has_zone ? write_utc_timestamp(out, {integer(cell), type.scale})
                             : write_timestamp(out, {integer(cell), type.scale}, type.least_decimals);
      default: return write_duration(out, {integer(cell), type.scale});
    }
  });
}

std::string_view ArrowCells::text(int64_t cell, TextArena& arena) const {
  if (is_null(cell)) return {};
  if (type_->kind != ArrowType::Kind::DICTIONARY) return own_text(cell, arena);
  const int64_t index = ArrowCells(type_->children[0], *array_, first_ - array_->offset).integer(cell);
  return ArrowCells(type_->children[1], *array_->dictionary).text(index, arena);
}

[[gnu::flatten]] void ArrowCells::texts(int64_t first, std::span<std::string_view> out, TextArena& arena) const {
  for (std::string_view& one : out) one = text(first++, arena);
}

double ArrowCells::seconds(int64_t cell) const {
  if (is_null(cell)) return std::numeric_limits<double>::quiet_NaN();
  if (type_->kind == ArrowType::Kind::DATE) return static_cast<double>(integer(cell) * SplitTime::kSecondsInDay);
  return SplitTime(integer(cell), type_->scale).whole_seconds();
}

int ArrowCells::decimals_needed(int64_t cell) const {
  return is_null(cell) ? ArrowType::kDateAlone : SplitTime(integer(cell), type_->scale).decimals();
}

std::pair<int64_t, int64_t> ArrowCells::items(int64_t cell) const {
  if (is_null(cell)) return {};
  if (type_->kind == ArrowType::Kind::FIXED_LIST)
    return {(first_ + cell) * type_->width, (first_ + cell + 1) * type_->width};
  const int64_t begin = integer(cell);
  return {begin, type_->kind == ArrowType::Kind::LIST_VIEW ? begin + integer(cell, 2) : integer(cell + 1)};
}

ArrowCells ArrowCells::as_stored() const {
  return type_->kind == ArrowType::Kind::UUID ? ArrowCells(type_->children[0], *array_, first_ - array_->offset)
                                              : *this;
}

ArrowCells ArrowCells::child(size_t which) const {
  const ArrowArray& inner = *array_->children[0];
  if (type_->kind != ArrowType::Kind::MAP) return {type_->children[0], inner};
  return {type_->children[which], *inner.children[which], inner.offset};
}

}  // namespace lacuna::io
