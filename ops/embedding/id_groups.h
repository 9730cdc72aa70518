// The positions of a batch's ids, grouped by id. It needs no gradient, so it is found beside the forward pass, and once
// for all the tables that are fed those ids.
#pragma once

#include <lacuna/graph/op.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {

/// Of Ids or Bags. Its output is Ids that only IdGroups can read.
std::shared_ptr<const Op> group_ids(std::optional<int64_t> padding);

/// The ids are cut into parts by a hash, so that each part is grouped by one task, in cache. The order of the groups
/// depends on the ids alone, and each group has its positions in ascending order.
class IdGroups {
 public:
  static constexpr int64_t kMostParts = 256;

  struct Part {
    /// Where it starts in `ids`, `ends` and `positions`.
    int32_t first;
    int32_t groups;
    /// The groups of the parts before it.
    int32_t groups_before;
    int32_t largest_group;
  };

  /// The number of Ids that hold the groups of so many positions, and the reverse.
  static Dim packed_length(const Dim& positions) { return 3 * positions + kHeadLength; }
  explicit IdGroups(const Slot& packed);

  int64_t group_count() const { return parts.back().groups_before + parts.back().groups; }
  int64_t largest_group() const;

  /// Some neighbouring groups of one part.
  struct Stretch {
    /// Its groups [begin, end).
    Stretch sub(int64_t begin, int64_t end) const {
      return {ids + begin,
              {groups.positions, begin == 0 ? groups.begin : groups.ends[begin - 1], groups.ends + begin, end - begin},
              groups_before + begin};
    }

    const int64_t* ids;
    PositionGroups groups;
    int64_t groups_before;
  };

  /// Covers the groups with calls of `body(stretch)`, in parallel, in pieces that suit rows of that width.
  template <class Body>
  void for_each_stretch(const Kernel& kernel, int64_t width, const Body& body) const {
    const int64_t cuts = ceil_div(position_count / std::ssize(parts) + 1, 2 * row_grain(width + 8));
    kernel.parallel_for(std::ssize(parts) * cuts, 1, [&](int64_t piece, int64_t /*end*/) {
      const Part& part = parts[piece / cuts];
      const Stretch whole{
          ids + part.first, {positions + part.first, 0, ends + part.first, part.groups}, part.groups_before};
      body(whole.sub(piece % cuts * part.groups / cuts, (piece % cuts + 1) * part.groups / cuts));
    });
  }

  int64_t position_count;
  std::span<Part> parts;
  int64_t* ids;
  /// Where each group ends among its part's positions.
  int32_t* ends;
  uint32_t* positions;
  /// For Bags, the bag that each position is in.
  int32_t* bags;

 private:
  static constexpr int64_t kHeadLength = kMostParts * sizeof(Part) / sizeof(int64_t);
};

}  // namespace lacuna::detail
