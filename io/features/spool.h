// Arrays that may be larger than memory.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "io/file.h"

namespace lacuna::io {

/// A file under TMPDIR that has no name, so nothing is left however the process ends. It is appended to, then mapped.
class SpoolFile {
 public:
  SpoolFile() = default;
  SpoolFile(const SpoolFile&) = delete;
  SpoolFile& operator=(const SpoolFile&) = delete;
  ~SpoolFile();

  void append(std::span<const std::byte> bytes);
  /// After the last `append`. The bytes may be written to.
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

  /// Empty until `finish`.
  std::span<T> values;

 private:
  SpoolFile file_;
};

}  // namespace lacuna::io
