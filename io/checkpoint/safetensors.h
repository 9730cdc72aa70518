// The safetensors container: a 64-bit length, a JSON header of that length, then the tensors' bytes without gaps.
// It knows nothing of Lacuna; archive.h adds the version and the checksums.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "io/file.h"

namespace lacuna::io {

using Metadata = std::map<std::string, std::string>;

struct TensorType {
  /// As the format spells it: "F32", "I64", "U8"...
  std::string dtype{};
  std::vector<int64_t> shape{};

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// For example "F32[3, 2]".
std::string describe(const TensorType& type);

/// A tensor to write. Its bytes are borrowed.
struct TensorBytes {
  TensorType type{};
  std::span<const std::byte> bytes{};
};

struct SafetensorsContents {
  Metadata metadata{};
  std::map<std::string, TensorBytes> tensors{};
};

/// Atomic. The same contents give the same bytes, and each tensor is aligned for its type. Names and metadata are
/// UTF-8.
void write_safetensors(const std::string& path, const SafetensorsContents& contents);

/// Where in its file a tensor is.
struct TensorExtent {
  TensorType type{};
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// The format gains types, and another program's file may hold tensors of those beside the ones that are wanted.
enum class UnknownTypes { REFUSED, LISTED };

struct SafetensorsHeader {
  Metadata metadata{};
  std::map<std::string, TensorExtent> tensors{};
};

/// Throws unless each tensor's size fits its type and the tensors cover the rest of the file exactly.
SafetensorsHeader read_safetensors_header(const InputFile& file, UnknownTypes unknown = UnknownTypes::REFUSED);

}  // namespace lacuna::io
