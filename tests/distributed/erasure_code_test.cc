// The code that groups send their messages in, and how ranks form groups.
#include "distributed/groups/erasure_code.h"

#include <bit>

#include "distributed/groups/membership.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

using detail::groups::ErasureCode;
using detail::groups::Membership;

TEST(ErasureCodes, AnyChoiceOfEnoughPiecesGivesTheMessageBack) {
  constexpr int kPieces = 9;
  std::mt19937 random(1);
  for (int needed = 1; needed <= 6; ++needed) {
    const ErasureCode code(needed, kPieces);
    // ISA-L has one path for pieces that are shorter than a vector, and another for the rest.
    for (const size_t length : {1, 31, 200}) {
      std::vector<std::byte> message(length * needed), rooms(length * kPieces);
      std::ranges::generate(message, [&] { return static_cast<std::byte>(random()); });
      std::vector<ErasureCode::Piece> all(kPieces);
      for (int i = 0; i < kPieces; ++i)
        all[i] = {i, code.piece(message, i, std::span(rooms).subspan(i * length, length))};
      for (unsigned chosen = 0; chosen < 1U << kPieces; ++chosen) {
        if (std::popcount(chosen) != needed) continue;
        std::vector<ErasureCode::Piece> pieces;
        std::ranges::copy_if(all, std::back_inserter(pieces), [&](const auto& one) { return chosen >> one.index & 1; });
        std::ranges::shuffle(pieces, random);
        std::vector<std::byte> decoded(message.size());
        code.decode(pieces, decoded);
        ASSERT_EQ(decoded, message) << needed << " of " << chosen;
      }
    }
  }
}

TEST(Memberships, PutTheRanksOfOneHostInDifferentGroups) {
  using testing::ElementsAre;
  const Membership by_blocks(std::vector<uint64_t>{7, 7, 5, 5, 9, 9}, 3, 0);
  EXPECT_THAT(by_blocks.members(0), ElementsAre(0, 2, 4));
  EXPECT_THAT(by_blocks.members(1), ElementsAre(1, 3, 5));
  const Membership in_turns(std::vector<uint64_t>{7, 5, 7, 5}, 2, 3);
  EXPECT_THAT(in_turns.members(0), ElementsAre(0, 1));
  EXPECT_THAT(in_turns.members(1), ElementsAre(2, 3));
  EXPECT_EQ(in_turns.own_index(), 1);
}

TEST(Memberships, MakeSpareMembersOfTheRanksThatAreLeftOver) {
  const Membership eight(std::vector<uint64_t>(8), 3, 6);
  EXPECT_EQ(eight.groups(), 2);
  EXPECT_THAT(eight.peers(), testing::ElementsAre(0, 2, 4));
}

}  // namespace
}  // namespace lacuna::test
