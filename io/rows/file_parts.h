// Dividing some files or tables among ranks, so that each rank has one run of their rows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/system/ranks.h"
#include "io/text/byte_source.h"

namespace lacuna::io {

struct FilePart {
  /// The file's position among the paths.
  int64_t file = 0;
  /// For a table, these are rows.
  ByteRange range{};
};

/// Collective. Returns this rank's parts, in order. A plain file may be cut after any line feed, even one inside
/// quotes. A table may be cut after any row. A gzip file is never cut.
///
/// Returns nothing, on every rank, if the files are small, cannot be divided about evenly, or are not the same regular
/// files and tables on all ranks.
std::optional<std::vector<FilePart>> divide_files(const detail::Ranks& ranks, const std::vector<std::string>& paths);

}  // namespace lacuna::io
