// Telling files apart by their contents.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace lacuna::io {

/// 128 bits, as hexadecimal digits.
std::string hash_text(std::span<const std::byte> bytes);
/// It reads the whole file, on every core. Throws unless that is a regular file.
std::string hash_of_file(const std::string& path);

}  // namespace lacuna::io
