// The safetensors container: a 64-bit length, a JSON header of that length, then the tensors' bytes without gaps.
// It knows nothing of Lacuna; archive.h adds the version and the checksums.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/file.h"

namespace lacuna::io {

inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;

using Metadata = std::map<std::string, std::string>;

struct TensorType {
  /// The element type, as the format spells it: "F32", "I64", "U8"...
  std::string dtype{};
  std::vector<int64_t> shape{};

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// For example "F32[3, 2]".
std::string describe(const TensorType& type);

/// A tensor to write.
struct TensorBytes {
  using Sink = std::function<void(std::span<const std::byte> chunk)>;

  TensorBytes() = default;
  /// The tensor borrows `bytes`.
  TensorBytes(TensorType of_type, std::span<const std::byte> bytes)
      : type(std::move(of_type)), copy_to([bytes](const Sink& sink) { sink(bytes); }) {}
  TensorBytes(TensorType of_type, std::function<void(const Sink&)> copy)
      : type(std::move(of_type)), copy_to(std::move(copy)) {}

  TensorType type{};
  /// Gives the sink all the bytes, in chunks and in order. It may be called more than once.
  std::function<void(const Sink&)> copy_to{};
};

/// A tensor of one axis that borrows a contiguous range.
template <class Elements>
TensorBytes list_tensor(const std::string& dtype, const Elements& elements) {
  return {{dtype, {std::ssize(elements)}}, std::as_bytes(std::span(elements))};
}

/// Like `list_tensor`, but the tensor owns the container.
template <class Elements>
TensorBytes owning_tensor(const std::string& dtype, Elements elements) {
  const TensorType type{dtype, {std::ssize(elements)}};
  return {type, [kept = std::move(elements)](const TensorBytes::Sink& sink) { sink(std::as_bytes(std::span(kept))); }};
}

struct SafetensorsContents {
  Metadata metadata{};
  std::map<std::string, TensorBytes> tensors{};
  /// It goes beside the file's bytes; see `Archive::remark`.
  std::string remark{};
  /// Keeps alive what the tensors borrow.
  std::shared_ptr<const void> borrowed{};
};

/// The same contents give the same bytes, and each tensor is aligned for its type. Names and metadata must be UTF-8.
/// The caller commits the file.
void write_safetensors(AtomicFile& file, const SafetensorsContents& contents);
/// The same in memory, for small contents.
std::string safetensors_bytes(const SafetensorsContents& contents);
/// The bytes with which such a file starts.
std::string safetensors_header(const SafetensorsContents& contents, const std::string& path);

/// Where in its file a tensor is.
struct TensorExtent {
  TensorType type{};
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// Whether a tensor of an unknown element type is refused, or only listed. The format gains new types, so another
/// program's file may hold such tensors beside the ones that are wanted.
enum class UnknownTypes { REFUSED, LISTED };

struct SafetensorsHeader {
  Metadata metadata{};
  std::map<std::string, TensorExtent> tensors{};
};

/// Throws unless each tensor's size fits its type and the tensors cover the rest of the file exactly.
SafetensorsHeader read_safetensors_header(const InputFile& file, UnknownTypes unknown = UnknownTypes::REFUSED);

}  // namespace lacuna::io
