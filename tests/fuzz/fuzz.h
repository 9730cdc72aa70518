// What the fuzzers share. Each includes this once, and defines `fuzz`.
#pragma once

#include <lacuna/graph/error.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace lacuna::test {

/// Tries one input. Any exception that leaves it is a failure.
void fuzz(std::string_view input);

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "It is not true that %s.\n", promise);
  std::abort();
}

/// False if `action` throws an Error, which is the one right way to refuse an input.
template <class Action>
bool accepts(const Action& action) {
  try {
    action();
  } catch (const Error&) {
    return false;
  }
  return true;
}

/// The path of a file with these bytes. The next call replaces it.
inline std::string file_of(std::string_view bytes) {
  static const std::string path =
      std::filesystem::temp_directory_path() / ("lacuna-fuzz-" + std::to_string(::getpid()));
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

}  // namespace lacuna::test

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): libFuzzer's entry point.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lacuna::test::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
