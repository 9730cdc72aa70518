// Lacuna's files: safetensors with a format version and checksums. docs/file-formats.md is the specification.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/checkpoint/safetensors.h"
#include "io/file.h"

namespace lacuna::io {

/// A file has a field that starts with this for each table whose rows it lists.
inline constexpr const char* kListedKeyPrefix = "lacuna.listed.";
inline constexpr const char* kDeltaNumberKey = "lacuna.delta.number";
/// Marks a full save whose deltas every reader must load with it.
inline constexpr const char* kTakesDeltasKey = "lacuna.takes_deltas";
inline constexpr const char* kRecipeKey = "lacuna.recipe";
inline constexpr const char* kPackedKey = "lacuna.packed";
inline constexpr const char* kVersionKey = "lacuna.format_version";
inline constexpr const char* kHeaderChecksumKey = "lacuna.header_checksum";
inline std::string checksum_key(const std::string& tensor) { return "lacuna.checksum." + tensor; }

/// True for a file with keyed tables, and for a delta.
bool lists_rows(const Metadata& fields);

/// The name of a tensor that is not a variable. No variable's tensor has such a name.
std::string reserved_tensor_name(std::string_view name);
/// The name of a variable's tensor. It is the variable's own name, unless that could be mistaken for a reserved name.
std::string variable_tensor_name(const std::string& variable);

/// Adds the version and the checksums to the contents. Returns the header's checksum, which covers all the others.
std::string seal(SafetensorsContents& contents);
void write_sealed(AtomicFile& file, const SafetensorsContents& sealed);

// These two write and seal a file, and read each tensor only once. In between, a field may be given another value of
// the same length.
inline constexpr const char* kUnknownChecksum = "0000000000000000";
/// `check` is called now and then, and may throw.
void write_unsealed(AtomicFile& file, SafetensorsContents& contents, const std::function<void()>& check);
std::string seal_written(AtomicFile& file, SafetensorsContents& contents);

/// One of several processes that read an archive together. They take its tensors, and its shard files, in turn.
struct Readers {
  bool reads(int64_t number) const { return number % count == own; }

  int own = 0;
  int count = 1;
};

class Checksum;
class ShardFiles;

/// An open file whose version and header have been checked. Every error names the file. The folder of a sharded
/// checkpoint opens too, and then looks like one file that holds the whole tensors.
///
/// A tensor that is read from start to end is checked against its checksum on the way, so it is read only once. Nothing
/// else that was read or mapped may be trusted before `verify` has returned.
class Archive {
 public:
  /// What to open besides Lacuna's whole files. Another program's safetensors file has neither version nor checksums.
  enum class Accepts { NO_OTHER, A_FOREIGN_FILE, A_SHARD };

  explicit Archive(const std::string& path, Accepts accepts = Accepts::NO_OTHER);
  /// The copy reads the same open file, but has a mapping of its own and checks what is unchecked by itself. So threads
  /// may each use a copy of an Archive that none of them changes.
  Archive(const Archive& other);
  Archive& operator=(const Archive&) = delete;
  ~Archive();

  /// Reads and checks every tensor that has not been checked yet, and that is this reader's to read.
  void verify(Readers reader = {});
  /// Reads and checks one tensor, unless it has been checked already.
  void verify(const std::string& name);

  /// True if no field of the header is Lacuna's. One such field is enough to make the file Lacuna's, so that damage to
  /// the version field cannot turn off the checksums.
  bool is_foreign() const;

  const std::string& path() const { return file_->path(); }
  /// True if opening `path` would give this very file, and not one that has replaced it.
  bool is_at(const std::string& path) const;
  /// The last time at which the file, or one of its shards, was written to in place.
  int64_t time_of_change() const;
  /// See `InputFile::give_up_descriptor`.
  void give_up_descriptor(bool keeps_contents);
  /// The header's checksum, or an empty text for a foreign file.
  std::string checksum() const;
  /// The remark that the file was saved with. It is empty if there was none, or a copy has lost it.
  const std::string& remark() const { return remark_; }
  const Metadata& fields() const { return header_.metadata; }
  bool has_field(const std::string& key) const { return header_.metadata.contains(key); }
  const std::string& field(const std::string& key) const;
  /// A field that holds a whole number, zero or more.
  int64_t count_field(const std::string& key) const;
  /// A field that holds one of `names`, which are in the order of the enumeration's values.
  template <class Enum>
  Enum choice_field(const std::string& key, std::span<const std::string_view> names) const {
    const auto found = std::ranges::find(names, field(key));
    if (found == names.end()) refuse_unknown(key);
    return static_cast<Enum>(found - names.begin());
  }

  std::set<std::string> tensor_names() const;
  bool has_tensor(const std::string& name) const { return header_.tensors.contains(name); }
  /// The tensor's position among all the tensors, by name.
  int64_t number_of(const std::string& name) const;
  /// Null unless the archive is a folder with shard files.
  ShardFiles* shards() const { return shards_.get(); }
  /// The files that hold the tensor's rows, or null if it is not sharded.
  ShardFiles* shards_of(const std::string& name) const;
  /// Throws unless the tensor is there and has this type.
  void expect(const std::string& name, const TensorType& type) const;
  const TensorType& type_of(const std::string& name) const { return extent(name).type; }
  uint64_t size_of(const std::string& name) const { return extent(name).size; }
  /// Fills `out` with the tensor's bytes from `offset` on. `out` must not reach past the tensor's end.
  void read(const std::string& name, std::span<std::byte> out, uint64_t offset = 0);
  /// Says that so many of the tensor's first bytes will not be read again; see `InputFile::drop_from_cache`.
  void drop_from_cache(const std::string& name, uint64_t count) const;
  /// The elements of a tensor of any shape. `Element` is the C++ type of `dtype`.
  template <class Element>
  std::vector<Element> read_all(const std::string& name, const std::string& dtype) {
    const TensorExtent& tensor = extent(name);
    expect(name, {dtype, tensor.type.shape});
    std::vector<Element> elements(tensor.size / sizeof(Element));
    read(name, std::as_writable_bytes(std::span(elements)));
    return elements;
  }
  /// Calls `visit` on each element in order. Only a small piece of the tensor is in memory at a time.
  template <class Element, class Visit>
  void for_each(const std::string& name, const Visit& visit) {
    constexpr uint64_t kPiece = (1 << 18) / sizeof(Element);
    std::vector<Element> piece;
    for (uint64_t first = 0, count = size_of(name) / sizeof(Element); first < count; first += kPiece) {
      piece.resize(std::min(kPiece, count - first));
      read(name, std::as_writable_bytes(std::span(piece)), first * sizeof(Element));
      for (const Element& element : piece) visit(element);
    }
  }
  /// Returns the tensor's bytes in a mapping of the file. The mapping lasts as long as the pointer; see
  /// `map_file`. Throws if the bytes do not start on a multiple of `alignment`.
  std::shared_ptr<std::byte> map(const std::string& name, size_t alignment);

  /// The fields and tensors of this one file, without its shards, for writing a copy. The tensors borrow the archive,
  /// and throw if they fail their checksums.
  SafetensorsContents contents();

  [[noreturn]] void fail(std::string_view problem) const { file_->fail(problem); }
  /// Throws for a field whose value only a later version can have written.
  [[noreturn]] void refuse_unknown(const std::string& key) const;

 private:
  const TensorExtent& extent(const std::string& name) const;
  void check_version() const;
  void open_file(const std::string& path, Accepts accepts);
  void open_shards();

  std::shared_ptr<InputFile> file_;
  SafetensorsHeader header_;
  std::string remark_;
  /// For each tensor, the checksum of the bytes that have been read from its start so far. The pointer is null once the
  /// tensor has been checked.
  std::map<std::string, std::unique_ptr<Checksum>> unchecked_;
  std::shared_ptr<std::byte> mapping_;
  std::unique_ptr<ShardFiles> shards_;
};

}  // namespace lacuna::io
