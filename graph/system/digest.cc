#include "graph/system/digest.h"

#include <xxhash.h>

namespace lacuna::detail {

uint64_t digest(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace lacuna::detail
