// A file that a benchmark makes for itself.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>

namespace lacuna::bench {

/// A path in the system's temporary folder. The file there is removed when this ends.
struct TemporaryFile {
  explicit TemporaryFile(const std::string& name)
      : path(std::filesystem::temp_directory_path() / ("lacuna-bench-" + std::to_string(::getpid()) + "-" + name)) {}
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }

  std::string path;
};

}  // namespace lacuna::bench
