#include "io/checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <utility>

#include "graph/dim_algebra.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian, and bytes are not swapped");

using Json = nlohmann::json;

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr const char* kMetadataKey = "__metadata__";

/// Zero for a type that is not known.
uint64_t element_bits(std::string_view dtype) {
  const std::initializer_list<std::pair<std::string_view, uint64_t>> known{
      {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8}, {"U8", 8},   {"I8", 8},    {"F8_E4M3", 8},
      {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"U16", 16},    {"I16", 16}, {"F16", 16}, {"BF16", 16}, {"U32", 32},
      {"I32", 32},    {"F32", 32},    {"U64", 64},    {"I64", 64}, {"F64", 64}, {"C64", 64}};
  for (const auto& [name, bits] : known) {
    if (name == dtype) return bits;
  }
  return 0;
}

bool has_size(const TensorType& type, uint64_t size) {
  uint64_t bits = element_bits(type.dtype);
  for (const int64_t length : type.shape) {
    if (__builtin_mul_overflow(bits, length, &bits)) return false;
  }
  return bits % 8 == 0 && bits / 8 == size;
}

/// Widest elements first: the format allows no padding, and this order needs none.
template <class Visit>
void for_each_in_file_order(const SafetensorsContents& contents, const Visit& visit) {
  for (const uint64_t width : {64, 32, 16, 8}) {
    for (const auto& [name, tensor] : contents.tensors) {
      if (element_bits(tensor.type.dtype) == width) visit(name, tensor);
    }
  }
}

[[noreturn]] void refuse_header(const InputFile& file, std::string_view problem) {
  file.fail(fmt::format("the safetensors header is corrupted: {}", problem));
}

std::string read_header_text(const InputFile& file) {
  const uint64_t file_size = file.size();
  if (file_size <= kLengthBytes) {
    file.fail(fmt::format("truncated, or not a safetensors file: it has {}", counted(file_size, "byte")));
  }
  uint64_t length = 0;
  char first = 0;
  file.read_at(0, std::as_writable_bytes(std::span(&length, 1)));
  file.read_at(kLengthBytes, std::as_writable_bytes(std::span(&first, 1)));
  if (first != '{' || length > kMaxHeaderBytes)
    file.fail("not a safetensors file, so not a Lacuna model or checkpoint");
  if (length > file_size - kLengthBytes) file.fail("the file is truncated: it ends inside its header");
  std::string text(length, ' ');
  file.read_at(kLengthBytes, std::as_writable_bytes(std::span(text)));
  return text;
}

/// The format forbids repeated keys, which the parser would merge, and nests no deeper than a tensor's shape.
/// This pass keeps nothing, since the parser's filtering mode is quadratic in the number of objects that it keeps.
void check_nesting_and_keys(const InputFile& file, const std::string& text) {
  constexpr int kMaxDepth = 3;
  std::array<std::set<std::string>, kMaxDepth + 2> keys;
  const Json nothing = Json::parse(text, [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kMaxDepth) refuse_header(file, "it is nested too deeply");
    if (event == Json::parse_event_t::object_start) keys[depth + 1].clear();
    if (event != Json::parse_event_t::key) return true;
    if (!keys[depth].insert(parsed.get<std::string>()).second) {
      refuse_header(file, fmt::format("{} appears twice", quote(parsed.get<std::string>())));
    }
    return false;
  });
}

TensorExtent read_extent(const InputFile& file, const std::string& name, const Json& entry, uint64_t data_offset,
                         UnknownTypes unknown) {
  const auto refuse = [&](std::string_view problem) {
    refuse_header(file, fmt::format("tensor {} {}", quote(name), problem));
  };
  const auto counts = [&](const char* key) {
    const auto is_count = [](const Json& value) {
      return value.is_number_unsigned() && value.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
    };
    const Json& list = entry.at(key);
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) refuse(fmt::format("has a bad {}", key));
    return list.get<std::vector<int64_t>>();
  };
  const TensorType type{entry.at("dtype").get<std::string>(), counts("shape")};
  const bool is_known = element_bits(type.dtype) > 0;
  if (!is_known && unknown == UnknownTypes::REFUSED) refuse("has the unknown type " + quote(type.dtype));
  const std::vector<int64_t> range = counts("data_offsets");
  if (range.size() != 2 || range[0] > range[1] || (is_known && !has_size(type, range[1] - range[0]))) {
    refuse("has offsets that do not fit " + describe(type));
  }
  return {type, data_offset + range[0], static_cast<uint64_t>(range[1] - range[0])};
}

void check_coverage(const InputFile& file, const SafetensorsHeader& header, uint64_t data_offset) {
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  extents.reserve(header.tensors.size());
  for (const auto& [name, extent] : header.tensors) extents.emplace_back(extent.offset, extent.size);
  std::ranges::sort(extents);
  uint64_t end = data_offset;
  for (const auto& [offset, size] : extents) {
    if (offset != end) refuse_header(file, "its tensors overlap or leave a gap");
    end += size;
  }
  if (file.size() == end) return;
  file.fail(fmt::format("the file is {}: it has {} bytes, and its header describes {}",
                        file.size() < end ? "truncated" : "corrupted", file.size(), end));
}

}  // namespace

std::string describe(const TensorType& type) { return fmt::format("{}[{}]", type.dtype, fmt::join(type.shape, ", ")); }

std::string safetensors_header(const SafetensorsContents& contents, const std::string& path) {
  Json header = {{kMetadataKey, contents.metadata}};
  uint64_t offset = 0;
  for_each_in_file_order(contents, [&](const std::string& name, const TensorBytes& tensor) {
    const uint64_t end = offset + element_bits(tensor.type.dtype) / 8 * detail::element_count(tensor.type.shape);
    header[name] = {{"dtype", tensor.type.dtype}, {"shape", tensor.type.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  });
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    throw Error(fmt::format("{}: cannot write: the names and metadata in a safetensors file must be UTF-8", path));
  }
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  const uint64_t length = text.size();
  if (length > kMaxHeaderBytes) throw Error(fmt::format("{}: cannot write: the header would pass 100 MB", path));
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

void write_safetensors(AtomicFile& file, const SafetensorsContents& contents) {
  file.write(safetensors_header(contents, file.path()));
  for_each_in_file_order(contents, [&](const std::string& /*name*/, const TensorBytes& tensor) {
    tensor.copy_to([&](std::span<const std::byte> chunk) { file.write(chunk); });
  });
}

std::string safetensors_bytes(const SafetensorsContents& contents) {
  std::string bytes = safetensors_header(contents, "a message");
  for_each_in_file_order(contents, [&](const std::string& /*name*/, const TensorBytes& tensor) {
    tensor.copy_to([&](std::span<const std::byte> chunk) {
      bytes.append(reinterpret_cast<const char*>(chunk.data()), chunk.size());
    });
  });
  return bytes;
}

SafetensorsHeader read_safetensors_header(const InputFile& file, UnknownTypes unknown) {
  const std::string text = read_header_text(file);
  const uint64_t data_offset = kLengthBytes + text.size();
  SafetensorsHeader header;
  try {
    check_nesting_and_keys(file, text);
    const Json parsed = Json::parse(text);
    for (const auto& item : parsed.items()) {
      if (item.key() != kMetadataKey) {
        header.tensors.emplace(item.key(), read_extent(file, item.key(), item.value(), data_offset, unknown));
      } else if (!item.value().is_null()) {
        header.metadata = item.value().get<Metadata>();
      }
    }
  } catch (const Json::parse_error& error) {
    refuse_header(file, fmt::format("it is not JSON at byte {}", error.byte));
  } catch (const Json::exception&) {
    refuse_header(file, "a field is missing or of the wrong type");
  }
  check_coverage(file, header, data_offset);
  return header;
}

}  // namespace lacuna::io
