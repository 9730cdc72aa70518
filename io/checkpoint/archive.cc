#include "io/checkpoint/archive.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <new>

#include "graph/dim_algebra.h"
#include "io/checkpoint/shards.h"
#include "io/mapping.h"
#include "io/text/text.h"

namespace lacuna::io {

class Checksum {
 public:
  Checksum() {
    if (state_ == nullptr) throw std::bad_alloc();
    XXH3_64bits_reset(state_.get());
  }

  void add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
    size_ += bytes.size();
  }
  /// The length comes first, so that no two lists of texts run together into the same bytes.
  void add_text(std::string_view text) {
    const uint64_t length = text.size();
    add(std::as_bytes(std::span(&length, 1)));
    add(std::as_bytes(std::span(text)));
  }
  /// The number of bytes added so far.
  uint64_t size() const { return size_; }
  std::string hex() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(), XXH3_freeState};
  uint64_t size_ = 0;
};

namespace {

/// A file gets the lowest version that can describe it, so that older releases read all that they can.
constexpr int64_t kOneFileVersion = 1;
constexpr int64_t kShardedVersion = 2;
constexpr int64_t kListedVersion = 3;
constexpr int64_t kCanonicalVersion = 4;
constexpr int64_t kFormatVersion = kCanonicalVersion;
/// A piece is still in the core's cache when its checksum is taken.
constexpr uint64_t kPieceBytes = 1 << 18;

/// The checksum covers the header's contents and not the layout of its JSON, so a file that another tool has rewritten
/// still opens.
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

int64_t version_for(const Metadata& fields) {
  if (fields.contains(kRecipeKey) || fields.contains(kTakesDeltasKey)) return kCanonicalVersion;
  if (lists_rows(fields)) return kListedVersion;
  return fields.contains(kShardKey) || fields.contains(kShardCountKey) ? kShardedVersion : kOneFileVersion;
}

// A remark starts with the checksum, since it outlives the bytes of a file that is overwritten in place.
void add_remark(AtomicFile& file, const SafetensorsContents& sealed) {
  if (!sealed.remark.empty()) file.set_remark(sealed.metadata.at(kHeaderChecksumKey) + sealed.remark);
}

std::string file_to_open(const std::string& path) {
  std::error_code unknown;
  if (!std::filesystem::is_directory(path, unknown)) return path;
  const std::filesystem::path manifest = std::filesystem::path(path) / kManifestName;
  if (std::filesystem::exists(manifest, unknown) || unknown) return manifest;
  throw Error(fmt::format("{}: not a regular file, and not a sharded checkpoint: it has no {}", path, kManifestName));
}

}  // namespace

std::string reserved_tensor_name(std::string_view name) { return fmt::format("__lacuna__/{}", name); }

std::string variable_tensor_name(const std::string& variable) {
  return variable.starts_with("__") ? "__variable__/" + variable : variable;
}

bool lists_rows(const Metadata& fields) {
  return std::ranges::any_of(fields, [](const auto& field) {
    return field.first.starts_with(kListedKeyPrefix) || field.first == kDeltaNumberKey;
  });
}

std::string seal(SafetensorsContents& contents) {
  contents.metadata[kVersionKey] = std::to_string(version_for(contents.metadata));
  for (const auto& [name, tensor] : contents.tensors) {
    Checksum checksum;
    tensor.copy_to([&](std::span<const std::byte> chunk) { checksum.add(chunk); });
    contents.metadata[checksum_key(name)] = checksum.hex();
  }
  return contents.metadata[kHeaderChecksumKey] = header_checksum(contents);
}

void write_sealed(AtomicFile& file, const SafetensorsContents& sealed) {
  write_safetensors(file, sealed);
  add_remark(file, sealed);
}

void write_unsealed(AtomicFile& file, SafetensorsContents& contents, const std::function<void()>& check) {
  Metadata& fields = contents.metadata;
  fields[kVersionKey] = std::to_string(version_for(fields));
  fields[kHeaderChecksumKey] = kUnknownChecksum;
  for (auto& [name, tensor] : contents.tensors) {
    std::string& field = fields[checksum_key(name)] = kUnknownChecksum;
    tensor.copy_to = [&field, &check, copy_to = std::move(tensor.copy_to)](const TensorBytes::Sink& sink) {
      Checksum checksum;
      copy_to([&](std::span<const std::byte> chunk) {
        check();
        checksum.add(chunk);
        sink(chunk);
      });
      field = checksum.hex();
    };
  }
  write_safetensors(file, contents);
}

std::string seal_written(AtomicFile& file, SafetensorsContents& contents) {
  std::string checksum = contents.metadata[kHeaderChecksumKey] = header_checksum(contents);
  file.rewrite_start(safetensors_header(contents, file.path()));
  add_remark(file, contents);
  return checksum;
}

Archive::Archive(const std::string& path, Accepts accepts) {
  while (true) {
    const std::string name = file_to_open(path);
    file_.reset();
    try {
      open_file(name, accepts);
      if (accepts != Accepts::A_SHARD && has_field(kShardCountKey)) open_shards();
      return;
    } catch (const Error&) {
      // A save that finishes meanwhile removes the shards that this manifest names, or puts a folder in a file's place.
      if (file_to_open(path) == name && (!file_ || !has_field(kShardCountKey) || file_->is_at(name))) throw;
    }
  }
}

void Archive::open_file(const std::string& path, Accepts accepts) {
  file_ = std::make_shared<InputFile>(path);
  header_ = read_safetensors_header(*file_,
                                    accepts == Accepts::A_FOREIGN_FILE ? UnknownTypes::LISTED : UnknownTypes::REFUSED);
  unchecked_.clear();
  shards_.reset();
  if (is_foreign()) {
    if (accepts == Accepts::A_FOREIGN_FILE) return;
    fail(fmt::format("a safetensors file, but not Lacuna's: it has no {}", kVersionKey));
  }
  check_version();
  if (field(kHeaderChecksumKey) != header_checksum(header_))
    fail("the file is corrupted: its header fails its checksum");
  const std::string remark = file_->remark();
  remark_ = remark.starts_with(checksum()) ? remark.substr(checksum().size()) : "";
  for (const auto& tensor : header_.tensors) unchecked_.emplace(tensor.first, std::make_unique<Checksum>());
  if (accepts != Accepts::A_SHARD && has_field(kShardKey))
    fail("it is only one shard of a checkpoint; name the folder that it is in");
}

void Archive::open_shards() {
  shards_ = std::make_unique<ShardFiles>(*this);
  for (const auto& [name, type] : shards_->tensors()) {
    const TensorExtent whole{.type = type, .size = detail::element_count(type.shape) * sizeof(float)};
    if (!header_.tensors.emplace(name, whole).second)
      fail(fmt::format("the file is corrupted: it holds tensor {}, and also says that its shards do", quote(name)));
  }
}

Archive::Archive(const Archive& other) : file_(other.file_), header_(other.header_), remark_(other.remark_) {
  for (const auto& [name, checksum] : other.unchecked_)
    unchecked_.emplace(name, checksum != nullptr ? std::make_unique<Checksum>() : nullptr);
  if (other.shards_) shards_ = std::make_unique<ShardFiles>(*other.shards_);
}

Archive::~Archive() = default;

bool Archive::is_foreign() const {
  return std::ranges::none_of(header_.metadata, [](const auto& entry) { return entry.first.starts_with("lacuna."); });
}

std::string Archive::checksum() const { return is_foreign() ? "" : field(kHeaderChecksumKey); }

void Archive::check_version() const {
  const int64_t version = count_field(kVersionKey);
  if (version > kFormatVersion) {
    fail(fmt::format("format version {} needs a newer Lacuna; this one reads up to version {}", version,
                     kFormatVersion));
  }
}

void Archive::verify(Readers reader) {
  for (int64_t number = 0; const auto& tensor : header_.tensors) {
    if (reader.reads(number++) && unchecked_.contains(tensor.first)) verify(tensor.first);
  }
  if (shards_) shards_->verify(reader);
}

void Archive::verify(const std::string& name) {
  if (ShardFiles* const shards = shards_of(name)) return shards->verify({});
  const uint64_t size = extent(name).size;
  // A foreign file has no checksums.
  if (!unchecked_.contains(name)) return;
  const std::unique_ptr<Checksum>& checksum = unchecked_.at(name);
  std::vector<std::byte> buffer(checksum != nullptr ? std::min(kPieceBytes, size) : 0);
  while (checksum != nullptr)
    read(name, std::span(buffer).first(std::min(kPieceBytes, size - checksum->size())), checksum->size());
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

bool Archive::is_at(const std::string& path) const {
  return file_->is_at(path) || file_->is_at(std::filesystem::path(path) / kManifestName);
}

int64_t Archive::time_of_change() const {
  int64_t last = file_->time_of_change();
  for (int rank = 0; shards_ && rank < shards_->count(); ++rank)
    last = std::max(last, shards_->file(rank).time_of_change());
  return last;
}

void Archive::give_up_descriptor(bool keeps_contents) {
  file_->give_up_descriptor(keeps_contents);
  for (int rank = 0; shards_ && rank < shards_->count(); ++rank) shards_->file(rank).give_up_descriptor(keeps_contents);
}

int64_t Archive::number_of(const std::string& name) const {
  return std::distance(header_.tensors.begin(), header_.tensors.find(name));
}

ShardFiles* Archive::shards_of(const std::string& name) const {
  return shards_ && shards_->tensors().contains(name) ? shards_.get() : nullptr;
}

void Archive::expect(const std::string& name, const TensorType& type) const {
  const TensorType& found = extent(name).type;
  if (found != type)
    fail(fmt::format("tensor {} is {}, but {} is needed", quote(name), describe(found), describe(type)));
}

void Archive::read(const std::string& name, std::span<std::byte> out, uint64_t offset) {
  const TensorExtent& tensor = extent(name);
  if (ShardFiles* const shards = shards_of(name)) return shards->read(name, out, offset);
  const auto found = unchecked_.find(name);
  // The checksum can go on only if this read starts at or before the first unchecked byte, and reaches that byte.
  if (found == unchecked_.end() || found->second == nullptr || found->second->size() - offset > out.size())
    return file_->read_at(tensor.offset + offset, out);
  std::unique_ptr<Checksum>& checksum = found->second;
  uint64_t done = checksum->size() - offset;
  file_->read_at(tensor.offset + offset, out.first(done));
  for (; done < out.size(); done += kPieceBytes) {
    const std::span piece = out.subspan(done, std::min(kPieceBytes, out.size() - done));
    file_->read_at(tensor.offset + offset + done, piece);
    checksum->add(piece);
  }
  if (checksum->size() < tensor.size) return;
  if (field(checksum_key(name)) != checksum->hex())
    fail(fmt::format("the file is corrupted: tensor {} fails its checksum", quote(name)));
  checksum.reset();
}

void Archive::drop_from_cache(const std::string& name, uint64_t count) const {
  if (shards_of(name) == nullptr && count > 0) file_->drop_from_cache(extent(name).offset, count);
}

std::shared_ptr<std::byte> Archive::map(const std::string& name, size_t alignment) {
  if (extent(name).offset % alignment != 0 || shards_of(name) != nullptr)
    fail(fmt::format("tensor {} is not aligned, so it cannot be mapped; pack the model again", quote(name)));
  if (!mapping_) mapping_ = map_file(*file_);
  return {mapping_, mapping_.get() + extent(name).offset};
}

SafetensorsContents Archive::contents() {
  SafetensorsContents contents{.metadata = fields(), .remark = remark()};
  for (const auto& tensor : unchecked_) {
    const auto copy_to = [this, name = tensor.first](const TensorBytes::Sink& sink) {
      // The file may have been overwritten since an earlier check.
      unchecked_.at(name) = std::make_unique<Checksum>();
      std::vector<std::byte> piece;
      for (uint64_t offset = 0; offset < size_of(name); offset += piece.size()) {
        piece.resize(std::min(kPieceBytes, size_of(name) - offset));
        read(name, piece, offset);
        sink(piece);
      }
    };
    contents.tensors[tensor.first] = {type_of(tensor.first), copy_to};
  }
  return contents;
}

}  // namespace lacuna::io
