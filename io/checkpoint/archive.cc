#include "io/checkpoint/archive.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <memory>
#include <new>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr int64_t kFormatVersion = 1;
constexpr const char* kVersionKey = "lacuna.format_version";
constexpr const char* kHeaderChecksumKey = "lacuna.header_checksum";

std::string checksum_key(const std::string& tensor) { return "lacuna.checksum." + tensor; }

class Checksum {
 public:
  Checksum() {
    if (state_ == nullptr) throw std::bad_alloc();
    XXH3_64bits_reset(state_.get());
  }

  void add(std::span<const std::byte> bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }
  /// The length comes first, so that no two lists of texts run together into the same bytes.
  void add_text(std::string_view text) {
    const uint64_t length = text.size();
    add(std::as_bytes(std::span(&length, 1)));
    add(std::as_bytes(std::span(text)));
  }
  std::string hex() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(), XXH3_freeState};
};

/// Of what the header means, not of how its JSON is laid out, so a file that another tool has copied still opens.
template <class Header>
std::string header_checksum(const Header& header) {
  Checksum checksum;
  for (const auto& [key, value] : header.metadata) {
    if (key == kHeaderChecksumKey) continue;
    checksum.add_text(key);
    checksum.add_text(value);
  }
  for (const auto& [name, tensor] : header.tensors) {
    checksum.add_text(name);
    checksum.add_text(tensor.type.dtype);
    checksum.add_text(fmt::format("{}", fmt::join(tensor.type.shape, ",")));
  }
  return checksum.hex();
}

}  // namespace

std::string reserved_tensor_name(std::string_view name) { return fmt::format("__lacuna__/{}", name); }

std::string variable_tensor_name(const std::string& variable) {
  return variable.starts_with("__") ? "__variable__/" + variable : variable;
}

void write_archive(const std::string& path, SafetensorsContents contents) {
  contents.metadata[kVersionKey] = std::to_string(kFormatVersion);
  for (const auto& [name, tensor] : contents.tensors) {
    Checksum checksum;
    checksum.add(tensor.bytes);
    contents.metadata[checksum_key(name)] = checksum.hex();
  }
  contents.metadata[kHeaderChecksumKey] = header_checksum(contents);
  write_safetensors(path, contents);
}

Archive::Archive(const std::string& path, Foreign foreign)
    : file_(path),
      header_(
          read_safetensors_header(file_, foreign == Foreign::ACCEPTED ? UnknownTypes::LISTED : UnknownTypes::REFUSED)) {
  if (is_foreign()) {
    if (foreign == Foreign::ACCEPTED) return;
    fail(fmt::format("a safetensors file, but not Lacuna's: it has no {}", kVersionKey));
  }
  check_version();
  check_checksums();
}

bool Archive::is_foreign() const {
  return std::ranges::none_of(header_.metadata, [](const auto& entry) { return entry.first.starts_with("lacuna."); });
}

void Archive::check_version() const {
  const int64_t version = count_field(kVersionKey);
  if (version > kFormatVersion) {
    fail(fmt::format("format version {} needs a newer Lacuna; this one reads up to version {}", version,
                     kFormatVersion));
  }
}

void Archive::check_checksums() const {
  if (field(kHeaderChecksumKey) != header_checksum(header_))
    fail("the file is corrupted: its header fails its checksum");
  constexpr uint64_t kPieceBytes = 1 << 18;
  std::vector<std::byte> buffer(std::min(kPieceBytes, file_.size()));
  for (const auto& [name, tensor] : header_.tensors) {
    Checksum checksum;
    for (uint64_t done = 0; done < tensor.size; done += kPieceBytes) {
      const std::span piece(buffer.data(), std::min(kPieceBytes, tensor.size - done));
      file_.read_at(tensor.offset + done, piece);
      checksum.add(piece);
    }
    if (field(checksum_key(name)) != checksum.hex()) {
      fail(fmt::format("the file is corrupted: tensor {} fails its checksum", quote(name)));
    }
  }
}

const std::string& Archive::field(const std::string& key) const {
  const auto found = header_.metadata.find(key);
  if (found == header_.metadata.end()) fail(fmt::format("the file is corrupted: it has no field {}", quote(key)));
  return found->second;
}

int64_t Archive::count_field(const std::string& key) const {
  const int64_t count = parse<int64_t>(field(key)).value_or(-1);
  if (count < 0) fail(fmt::format("the file is corrupted: {} is {}, not a count", key, quote(field(key))));
  return count;
}

void Archive::refuse_unknown(const std::string& key) const {
  fail(fmt::format("{} is {}, which needs a newer Lacuna", key, quote(field(key))));
}

const TensorExtent& Archive::extent(const std::string& name) const {
  const auto found = header_.tensors.find(name);
  if (found == header_.tensors.end()) fail(fmt::format("there is no tensor {}", quote(name)));
  return found->second;
}

std::set<std::string> Archive::tensor_names() const {
  std::set<std::string> names;
  for (const auto& tensor : header_.tensors) names.insert(tensor.first);
  return names;
}

void Archive::expect(const std::string& name, const TensorType& type) const {
  const TensorType& found = extent(name).type;
  if (found != type)
    fail(fmt::format("tensor {} is {}, but {} is needed", quote(name), describe(found), describe(type)));
}

void Archive::read(const std::string& name, std::span<std::byte> out, uint64_t offset) const {
  file_.read_at(extent(name).offset + offset, out);
}

}  // namespace lacuna::io
