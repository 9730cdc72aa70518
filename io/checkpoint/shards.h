// The shard files of a sharded checkpoint, read as whole tensors. docs/file-formats.md is the specification.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "graph/store/sharded_rows.h"
#include "io/checkpoint/archive.h"

namespace lacuna::io {

inline constexpr const char* kManifestName = "manifest.safetensors";
inline constexpr const char* kShardKey = "lacuna.shard";
inline constexpr const char* kShardCountKey = "lacuna.shards";

/// The manifest's field that holds the header checksum of one shard file.
std::string shard_checksum_key(int rank);
/// The manifest's field that holds a sharded tensor's shape, as "ROWS,WIDTH".
std::string sharded_tensor_key(const std::string& tensor);
/// The value of a shard file's field `kShardKey`.
std::string shard_label(detail::Shard shard);
/// Gives a manifest the fields that name its shard files, if there are any.
void name_shard_files(SafetensorsContents& manifest, const std::vector<std::string>& checksums);
std::string shard_file_name(detail::Shard shard, const std::string& checksum);

class ShardFiles {
 public:
  /// Opens the files that the manifest names, and checks that they are the ones that were saved with it.
  explicit ShardFiles(const Archive& manifest);

  int count() const { return static_cast<int>(files_.size()); }
  Archive& file(int rank) { return files_[rank]; }
  /// The types of the whole tensors. They are read as float32, whatever precision the files have.
  const std::map<std::string, TensorType>& tensors() const { return tensors_; }

  /// Gives the sink those of the rows that lie in the files that `reader` is to read.
  void read_rows(const std::string& name, detail::RowInterval rows, Readers reader, const detail::RowSink& sink);
  /// Like `Archive::read`.
  void read(const std::string& name, std::span<std::byte> out, uint64_t offset);
  void verify(Readers reader);

 private:
  void open_file(const Archive& manifest, detail::Shard shard);
  int64_t row_bytes(const std::string& name) const { return tensors_.at(name).shape[1] * int64_t{sizeof(float)}; }

  std::map<std::string, TensorType> tensors_;
  std::deque<Archive> files_;
  std::vector<std::byte> buffer_;
};

}  // namespace lacuna::io
