// Writing files with any contents, for tests of what reads them.
#pragma once

#include <string>

#include "io/checkpoint/archive.h"

namespace lacuna::test {

inline void save_safetensors(const std::string& path, const io::SafetensorsContents& contents) {
  io::AtomicFile file(path, io::Output::UNIQUELY_NAMED);
  io::write_safetensors(file, contents);
  file.commit();
}

/// With a version and the right checksums.
inline void save_archive(const std::string& path, io::SafetensorsContents contents) {
  io::seal(contents);
  save_safetensors(path, contents);
}

}  // namespace lacuna::test
