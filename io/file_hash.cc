#include "io/file_hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "graph/system/buffer.h"
#include "graph/system/threads.h"
#include "io/file.h"

namespace lacuna::io {

std::string hash_text(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string hash_of_file(const std::string& path) {
  constexpr int64_t kPart = 1 << 24, kPiece = 1 << 18;
  const InputFile file(path);
  const auto size = static_cast<int64_t>(file.size());
  std::vector<XXH128_hash_t> hashes(detail::ceil_div(size, kPiece));
  detail::Threads(0).for_each(detail::ceil_div(size, kPart), [&](int64_t part) {
    std::vector<std::byte> piece;
    for (int64_t offset = part * kPart; offset < std::min(size, (part + 1) * kPart); offset += kPiece) {
      piece.resize(std::min(kPiece, size - offset));
      file.read_at(offset, piece);
      hashes[offset / kPiece] = XXH3_128bits(piece.data(), piece.size());
    }
  });
  return hash_text(std::as_bytes(std::span(hashes)));
}

}  // namespace lacuna::io
