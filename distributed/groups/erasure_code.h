// A Reed-Solomon code over bytes. It cuts a message into pieces, any `needed` of which give the message back exactly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace lacuna::detail::groups {

/// A message is `needed` parts of one length. Piece i is part i or, from `needed` on, a mixture of all the parts.
class ErasureCode {
 public:
  struct Piece {
    int index = 0;
    std::span<const std::byte> bytes{};
  };

  /// There are at most 256 pieces.
  ErasureCode(int needed, int pieces);

  int needed() const { return needed_; }
  int64_t piece_bytes(int64_t message_bytes) const { return (message_bytes + needed_ - 1) / needed_; }

  /// Returns one piece of a message that is padded to whole parts. `room` is needed only if `is_mixture(index)`.
  std::span<const std::byte> piece(std::span<const std::byte> message, int index, std::span<std::byte> room) const;
  bool is_mixture(int index) const { return index >= needed_ && needed_ > 1; }
  /// Fills the padded `message` from `needed` pieces with different indices.
  void decode(std::span<const Piece> pieces, std::span<std::byte> message) const;

 private:
  int needed_;
  /// A row of `needed_` coefficients for each piece.
  std::vector<unsigned char> matrix_;
};

}  // namespace lacuna::detail::groups
