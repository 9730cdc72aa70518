// A hash for telling whether ranks agree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace lacuna::detail {

uint64_t digest(std::span<const std::byte> bytes, uint64_t seed = 0);
inline uint64_t digest(std::string_view text, uint64_t seed = 0) {
  return digest(std::as_bytes(std::span(text)), seed);
}

}  // namespace lacuna::detail
