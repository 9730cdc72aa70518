// Arrays that may be larger than memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "io/file.h"

namespace lacuna::io {

/// A temporary file under TMPDIR, which is first appended to and then mapped. The file has no name, so nothing is left
/// behind however the process ends.
class SpoolFile {
 public:
  SpoolFile() = default;
  SpoolFile(const SpoolFile&) = delete;
  SpoolFile& operator=(const SpoolFile&) = delete;
  ~SpoolFile();

  void append(std::span<const std::byte> bytes);
  /// Maps the file into writable memory. Call it after the last `append`.
  std::span<std::byte> map();

 private:
  Descriptor file_;
  size_t size_ = 0;
  std::span<std::byte> mapped_;
};

template <class T>
class Spool {
 public:
  void append(std::span<const T> more) { file_.append(std::as_bytes(more)); }
  void finish() {
    const std::span<std::byte> bytes = file_.map();
    values = {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  /// In place of `append` and `finish`: the values are in this memory.
  void adopt(std::shared_ptr<std::byte> memory, size_t bytes) {
    adopted_ = std::move(memory);
    values = {reinterpret_cast<T*>(adopted_.get()), bytes / sizeof(T)};
  }

  /// Empty until `finish`.
  std::span<T> values;

 private:
  SpoolFile file_;
  std::shared_ptr<std::byte> adopted_;
};

}  // namespace lacuna::io
