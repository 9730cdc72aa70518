#include "io/tables/arrow_type.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <utility>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

using ArrowKind = ArrowType::Kind;

struct PlainFormat {
  std::string_view format;
  ArrowKind kind;
  int64_t width = 0;
  int scale = 0;
};

/// The formats that have no parameter. "tdm" is a date that counts milliseconds, as a timestamp does.
constexpr auto kPlainFormats = std::to_array<PlainFormat>({
    {"n", ArrowKind::NULLS},
    {"b", ArrowKind::BOOLEAN},
    {"c", ArrowKind::SIGNED, 1},
    {"s", ArrowKind::SIGNED, 2},
    {"i", ArrowKind::SIGNED, 4},
    {"l", ArrowKind::SIGNED, 8},
    {"C", ArrowKind::UNSIGNED, 1},
    {"S", ArrowKind::UNSIGNED, 2},
    {"I", ArrowKind::UNSIGNED, 4},
    {"L", ArrowKind::UNSIGNED, 8},
    {"e", ArrowKind::FLOAT, 2},
    {"f", ArrowKind::FLOAT, 4},
    {"g", ArrowKind::FLOAT, 8},
    {"z", ArrowKind::BYTES, 4},
    {"Z", ArrowKind::BYTES, 8},
    {"u", ArrowKind::BYTES, 4},
    {"U", ArrowKind::BYTES, 8},
    {"vz", ArrowKind::BYTE_VIEWS},
    {"vu", ArrowKind::BYTE_VIEWS},
    {"tdD", ArrowKind::DATE, 4},
    {"tdm", ArrowKind::TIMESTAMP, 8, 3},
    {"tts", ArrowKind::TIME, 4},
    {"ttm", ArrowKind::TIME, 4, 3},
    {"ttu", ArrowKind::TIME, 8, 6},
    {"ttn", ArrowKind::TIME, 8, 9},
    {"tDs", ArrowKind::DURATION, 8},
    {"tDm", ArrowKind::DURATION, 8, 3},
    {"tDu", ArrowKind::DURATION, 8, 6},
    {"tDn", ArrowKind::DURATION, 8, 9},
    {"+l", ArrowKind::LIST, 4},
    {"+L", ArrowKind::LIST, 8},
    {"+vl", ArrowKind::LIST_VIEW, 4},
    {"+vL", ArrowKind::LIST_VIEW, 8},
    {"+m", ArrowKind::MAP, 4},
});

/// The parameters are "precision,scale" or "precision,scale,bits".
ArrowType decimal_type(std::string_view parameters) {
  constexpr int kLargestScale = 76;
  parameters.remove_prefix(parameters.find(',') + 1);
  const size_t comma = parameters.find(',');
  const std::optional<int> scale = parse<int>(parameters.substr(0, comma));
  const int bits = comma == parameters.npos ? 128 : parse<int>(parameters.substr(comma + 1)).value_or(0);
  if (!scale || *scale < -kLargestScale || *scale > kLargestScale) return {};
  if (bits != 32 && bits != 64 && bits != 128 && bits != 256) return {};
  return {ArrowKind::DECIMAL, bits / 8, *scale};
}

/// The type without its children.
ArrowType type_in_format(std::string_view format) {
  if (const auto* plain = std::ranges::find(kPlainFormats, format, &PlainFormat::format); plain != kPlainFormats.end())
    return {plain->kind, plain->width, plain->scale, format == "u" || format == "U" || format == "vu"};
  const size_t colon = format.find(':');
  if (colon == format.npos) return {};
  const std::string_view name = format.substr(0, colon), parameters = format.substr(colon + 1);
  if (name == "d") return decimal_type(parameters);
  if (const int size = parse<int>(parameters).value_or(-1); size >= 0 && (name == "w" || name == "+w"))
    return {name == "w" ? ArrowKind::FIXED_BYTES : ArrowKind::FIXED_LIST, size};
  const size_t unit = name.size() == 3 && name.starts_with("ts") ? std::string_view("smun").find(name[2]) : name.npos;
  if (unit == name.npos) return {};
  return {
      .kind = ArrowKind::TIMESTAMP, .width = 8, .scale = 3 * static_cast<int>(unit), .has_zone = !parameters.empty()};
}

/// The metadata is a count of pairs, and then each key and each value after its length. All these are int32.
std::string_view extension_name(const char* metadata) {
  if (metadata == nullptr) return {};
  const auto take_number = [&] {
    int32_t number = 0;
    std::memcpy(&number, std::exchange(metadata, metadata + sizeof number), sizeof number);
    return number;
  };
  const auto take_text = [&] {
    const int32_t length = take_number();
    return std::string_view(std::exchange(metadata, metadata + length), length);
  };
  for (int32_t left = take_number(); left > 0; --left) {
    const std::string_view key = take_text(), value = take_text();
    if (key == "ARROW:extension:name") return value;
  }
  return {};
}

}  // namespace

CellShape ArrowType::shape() const {
  const auto child_is_value = [&](size_t child) {
    return child < children.size() && children[child].shape() == CellShape::VALUE;
  };
  switch (kind) {
    case Kind::UNSUPPORTED: return CellShape::UNSUPPORTED;
    case Kind::DICTIONARY:
      return children[0].is_integer() && child_is_value(1) ? CellShape::VALUE : CellShape::UNSUPPORTED;
    case Kind::LIST:
    case Kind::LIST_VIEW:
    case Kind::FIXED_LIST: return child_is_value(0) ? CellShape::LIST : CellShape::UNSUPPORTED;
    case Kind::MAP:
      return children.size() == 2 && children[0].is_integer() && children[1].is_number() ? CellShape::SPARSE
                                                                                         : CellShape::UNSUPPORTED;
    default: return CellShape::VALUE;
  }
}

ArrowType type_of(const ArrowSchema& schema) {
  ArrowType type = type_in_format(schema.format);
  type.format = schema.format;
  // What an extension type stores may mean anything, as a period's number does.
  const std::string_view extension = extension_name(schema.metadata);
  if (extension == "arrow.uuid" && type.format == "w:16")
    return {.kind = ArrowKind::UUID, .width = type.width, .children = {type}, .format = std::string(extension)};
  if (extension == "arrow.bool8" && type.format == "c") {
    type.kind = ArrowKind::BOOLEAN;
  } else if (!extension.empty() && extension != "arrow.json") {
    return {.format = std::string(extension)};
  }
  if (schema.dictionary != nullptr)
    return {.kind = ArrowKind::DICTIONARY, .children = {type, type_of(*schema.dictionary)}, .format = "dictionary"};
  // A map is a list of structs, each of a key and a value.
  const ArrowSchema& parent = type.kind == ArrowKind::MAP && schema.n_children == 1 ? *schema.children[0] : schema;
  for (int64_t i = 0; i < parent.n_children; ++i) type.children.push_back(type_of(*parent.children[i]));
  return type;
}

}  // namespace lacuna::io
