// Folders of parts, as Spark and Hadoop write them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lacuna::io {

/// True for a name that Spark does not read: _SUCCESS, .part-0.crc, or part-1._COPYING_, which Hadoop is still writing.
/// A folder such as _day=2 does hold rows.
inline bool is_marker_name(std::string_view name) {
  return name.starts_with('.') || (name.starts_with('_') && name.find('=') == std::string_view::npos) ||
         name.ends_with("._COPYING_");
}

/// Replaces each folder with the files in it and below it, in the order of their paths. Markers and empty files are
/// left out. Throws if there are no paths, or if a folder has no such file.
std::vector<std::string> files_in(const std::vector<std::string>& paths);

}  // namespace lacuna::io
