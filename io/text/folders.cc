#include "io/text/folders.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "io/text/byte_source.h"

namespace lacuna::io {
namespace {

/// A compressed file may hold nothing too.
bool holds_nothing(const std::string& path) {
  if (is_parquet_file(path)) return false;
  ByteSource source(path);
  for (std::array<char, 1> first{}; !source.is_at_end();) {
    if (source.read_some(first) > 0) return false;
  }
  return true;
}

std::vector<std::string> parts_in(const std::string& folder) try {
  namespace fs = std::filesystem;
  std::vector<std::string> parts;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (is_marker_name(entry->path().filename().native())) {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink() || !entry->is_directory()) {
      if (!holds_nothing(entry->path())) parts.push_back(entry->path());
    }
  }
  if (parts.empty()) throw Error(folder + ": the folder has no file with any text");
  std::ranges::sort(parts);
  return parts;
} catch (const std::filesystem::filesystem_error& error) {
  throw Error(fmt::format("{}: cannot be listed: {}", folder, error.code().message()));
}

}  // namespace

std::vector<std::string> files_in(const std::vector<std::string>& paths) {
  if (paths.empty()) throw Error("at least one file is needed");
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::error_code unknown;
    std::ranges::copy(std::filesystem::is_directory(path, unknown) ? parts_in(path) : std::vector{path},
                      std::back_inserter(files));
  }
  return files;
}

}  // namespace lacuna::io
