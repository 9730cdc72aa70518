// What Lacuna writes, and how it recognises those files by their contents, so that no output replaces anything else.
#pragma once

#include <lacuna/graph/error.h>

#include <optional>
#include <string>
#include <string_view>

namespace lacuna::io {

enum class Output {
  /// A checkpoint or a ready-made model.
  MODEL,
  /// Such a file is made read-only, because processes map it.
  PACKED_MODEL,
  DELTA,
  /// A shard, or a manifest that names shards.
  PART_OF_FOLDER,
  REPORT,
  TRACE,
  /// A graph, or learning curves.
  PICTURE,
  ONNX,
  /// Replaces any file. It is only for a name that Lacuna has made up, and that no other file can have.
  UNIQUELY_NAMED,
};

constexpr bool is_model(Output kind) { return kind == Output::MODEL || kind == Output::PACKED_MODEL; }

/// The chunk that follows the header of Lacuna's PNG files: its length, "tEXt", a keyword, a text and a CRC.
inline constexpr std::string_view kPngMark{"\0\0\0\x0ftEXtSoftware\0Lacuna\xb7\xb6\x2e\xc0", 27};
inline constexpr size_t kPngHeaderBytes = 33;

/// Thrown instead of replacing a file of another kind. The message starts with a path.
class OverwriteError : public Error {
 public:
  using Error::Error;
};

/// The kind of the regular file at `path`, if Lacuna wrote it. A damaged file counts while its start is recognisable.
std::optional<Output> output_at(const std::string& path);

/// Throws an OverwriteError if `path` has a regular file that is neither empty nor an earlier output of this kind. Any
/// kind of model may replace another, or a delta. Only a delta may have the name of a model's delta.
void require_replaceable(const std::string& path, Output kind);

}  // namespace lacuna::io
