#include "io/checkpoint/shards.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "graph/dim_algebra.h"
#include "io/checkpoint/conversion.h"
#include "io/checkpoint/narrow_tensors.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr int64_t kMostShards = 1 << 20;

TensorType sharded_type(const Archive& manifest, const std::string& key) {
  const std::string_view shape = manifest.field(key);
  const size_t comma = std::min(shape.find(','), shape.size());
  const int64_t rows = parse<int64_t>(shape.substr(0, comma)).value_or(0);
  const int64_t width = parse<int64_t>(shape.substr(std::min(comma + 1, shape.size()))).value_or(0);
  if (rows < 1 || width < 1 || rows > detail::kMaxElements / width)
    manifest.fail(fmt::format("the file is corrupted: {} is {}, not a shape", quote(key), quote(shape)));
  return {"F32", {rows, width}};
}

}  // namespace

std::string shard_checksum_key(int rank) { return fmt::format("{}.{}", kShardCountKey, rank); }
std::string sharded_tensor_key(const std::string& tensor) { return "lacuna.sharded." + tensor; }

std::string shard_label(detail::Shard shard) { return fmt::format("{} of {}", shard.rank, shard.ranks); }

void name_shard_files(SafetensorsContents& manifest, const std::vector<std::string>& checksums) {
  const auto ranks = static_cast<int>(checksums.size());
  if (ranks > 0) manifest.metadata[kShardCountKey] = std::to_string(ranks);
  for (int rank = 0; rank < ranks; ++rank) manifest.metadata[shard_checksum_key(rank)] = checksums[rank];
}

std::string shard_file_name(detail::Shard shard, const std::string& checksum) {
  return fmt::format("shard-{}-of-{}-{}.safetensors", shard.rank, shard.ranks, checksum);
}

ShardFiles::ShardFiles(const Archive& manifest) {
  const std::string prefix = sharded_tensor_key("");
  for (const auto& field : manifest.fields()) {
    if (field.first.starts_with(prefix))
      tensors_[field.first.substr(prefix.size())] = sharded_type(manifest, field.first);
  }
  const int64_t ranks = manifest.count_field(kShardCountKey);
  if (ranks < 1 || ranks > kMostShards) manifest.refuse_unknown(kShardCountKey);
  for (int rank = 0; rank < ranks; ++rank) open_file(manifest, {rank, static_cast<int>(ranks)});
}

void ShardFiles::open_file(const Archive& manifest, detail::Shard shard) {
  const std::string& checksum = manifest.field(shard_checksum_key(shard.rank));
  if (checksum.find_first_not_of("0123456789abcdef") != std::string::npos)
    manifest.refuse_unknown(shard_checksum_key(shard.rank));
  const auto path = std::filesystem::path(manifest.path()).replace_filename(shard_file_name(shard, checksum));
  Archive& file = files_.emplace_back(path, Archive::Accepts::A_SHARD);
  if (file.checksum() != checksum) file.fail("it is not the file that was saved with " + manifest.path());
  for (const auto& [name, type] : tensors_) {
    const TensorType found = type_of_values(file, name),
                     needed{found.dtype, {shard.slots(type.shape[0]), type.shape[1]}};
    if (found != needed)
      file.fail(fmt::format("tensor {} is {}, but {} is needed", quote(name), describe(found), describe(needed)));
    require_convertible(file, name);
  }
}

void ShardFiles::read_rows(const std::string& name, detail::RowInterval rows, Readers reader,
                           const detail::RowSink& sink) {
  const int64_t size = row_bytes(name);
  const int64_t end = rows.first + rows.count;
  const int64_t first_slot = rows.first / count();
  const int64_t slots = detail::ceil_div(end, count()) - first_slot;
  buffer_.resize(slots * size);
  for (int file = 0; file < count(); ++file) {
    if (!reader.reads(file)) continue;
    converted(files_[file], {.name = name})(first_slot * size, buffer_);
    const detail::Shard shard{file, count()};
    for (int64_t i = 0; i < slots; ++i) {
      if (const int64_t row = shard.row_at(first_slot + i); row >= rows.first && row < end)
        sink(row, std::span(buffer_).subspan(i * size, size));
    }
  }
}

void ShardFiles::read(const std::string& name, std::span<std::byte> out, uint64_t offset) {
  const int64_t size = row_bytes(name);
  const auto begin = static_cast<int64_t>(offset);
  const int64_t end = begin + std::ssize(out);
  read_rows(name, {begin / size, detail::ceil_div(end, size) - begin / size}, {},
            [&](int64_t row, std::span<const std::byte> values) {
              const int64_t from = std::max(begin, row * size);
              const int64_t to = std::min(end, (row + 1) * size);
              std::copy_n(values.begin() + (from - row * size), to - from, out.begin() + (from - begin));
            });
}

void ShardFiles::verify(Readers reader) {
  for (int file = 0; file < count(); ++file) {
    if (reader.reads(file)) files_[file].verify();
  }
}

}  // namespace lacuna::io
