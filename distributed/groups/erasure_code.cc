#include "distributed/groups/erasure_code.h"

#include <isa-l/erasure_code.h>

#include <algorithm>

namespace lacuna::detail::groups {
namespace {

/// Sets `out` to the sum of the sources, each times its coefficient in GF(256).
void combine(std::span<const unsigned char> coefficients, const std::vector<const std::byte*>& sources,
             std::span<std::byte> out) {
  // ISA-L counts bytes in an int, and takes no const pointers.
  constexpr size_t kAtOnce = 1 << 30, kTableBytes = 32;
  const auto count = static_cast<int>(sources.size());
  std::vector<unsigned char> tables(kTableBytes * count);
  ec_init_tables(count, 1, const_cast<unsigned char*>(coefficients.data()), tables.data());
  std::vector<unsigned char*> inputs(count);
  for (size_t first = 0; first < out.size(); first += kAtOnce) {
    for (int i = 0; i < count; ++i)
      inputs[i] = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(sources[i] + first));
    auto* output = reinterpret_cast<unsigned char*>(out.data() + first);
    ec_encode_data(static_cast<int>(std::min(kAtOnce, out.size() - first)), count, 1, tables.data(), inputs.data(),
                   &output);
  }
}

}  // namespace

ErasureCode::ErasureCode(int needed, int pieces) : needed_(needed), matrix_(static_cast<size_t>(needed) * pieces) {
  // Any `needed` rows of a Cauchy matrix can be inverted, which is not so for ISA-L's Vandermonde matrix.
  gf_gen_cauchy1_matrix(matrix_.data(), pieces, needed);
}

std::span<const std::byte> ErasureCode::piece(std::span<const std::byte> message, int index,
                                              std::span<std::byte> room) const {
  const size_t length = message.size() / needed_;
  if (!is_mixture(index)) return message.subspan(index % needed_ * length, length);
  std::vector<const std::byte*> parts(needed_);
  for (int part = 0; part < needed_; ++part) parts[part] = message.data() + part * length;
  combine(std::span(matrix_).subspan(static_cast<size_t>(index) * needed_, needed_), parts, room);
  return room;
}

void ErasureCode::decode(std::span<const Piece> pieces, std::span<std::byte> message) const {
  const size_t needed = needed_, length = message.size() / needed;
  std::vector<unsigned char> rows, inverse(needed * needed);
  std::vector<const std::byte*> sources;
  std::vector<bool> has_part(needed);
  for (const Piece& piece : pieces) {
    const auto row = std::span(matrix_).subspan(piece.index * needed, needed);
    rows.insert(rows.end(), row.begin(), row.end());
    sources.push_back(piece.bytes.data());
    if (is_mixture(piece.index)) continue;
    std::ranges::copy(piece.bytes, message.subspan(piece.index % needed * length).begin());
    has_part[piece.index % needed] = true;
  }
  if (std::ranges::count(has_part, false) == 0) return;
  gf_invert_matrix(rows.data(), inverse.data(), needed_);
  for (size_t part = 0; part < needed; ++part) {
    if (!has_part[part])
      combine(std::span(inverse).subspan(part * needed, needed), sources, message.subspan(part * length, length));
  }
}

}  // namespace lacuna::detail::groups
