// Groups the positions of a batch's ids by id. For the ids {7, 3, 7}, id 7 has the positions {0, 2} and id 3 has {1}.
// Grouping does not depend on any gradient, so it runs in parallel with the forward pass. It runs once for all the
// tables that are fed the same ids.
#pragma once

#include <lacuna/graph/op.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {

/// The op that groups the ids of one or more lookups. Each input is Ids or Bags, and has a padding of its own.
/// Positions are counted through all the inputs. The output is the groups, packed into an Ids value that IdGroups
/// reads.
std::shared_ptr<const Op> group_ids(std::vector<std::optional<int64_t>> paddings);

/// The same op for a reader to which the order of the groups makes no difference. With many threads, it makes more
/// parts, and gives the commonest ids parts of their own.
std::shared_ptr<const Op> group_ids_in_any_order(const Op& group_ids);

/// A view of the output of `group_ids`. A hash divides the ids into parts, each small enough for one task to group in
/// cache. The order of the groups depends only on the ids and the number of parts. Within a group, the positions are in
/// ascending order.
class IdGroups {
 public:
  static constexpr int64_t kMostParts = 256;

  struct Part {
    /// The index at which the part starts in `ids`, `ends` and `positions`.
    int32_t first;
    int32_t groups;
    /// The number of groups in all the earlier parts.
    int32_t groups_before;
    int32_t largest_group;
  };

  /// The length of the Ids value that holds the groups of `positions` positions.
  static Dim packed_length(const Dim& positions) { return 3 * positions + kHeadLength; }
  /// The slot's `row_count` is the number of positions, and its first integer is the number of parts.
  explicit IdGroups(const Slot& packed);

  int64_t group_count() const { return parts.back().groups_before + parts.back().groups; }
  int64_t largest_group() const;

  /// Consecutive groups of one part.
  struct Range {
    /// The groups [begin, end) of this range.
    Range sub(int64_t begin, int64_t end) const {
      return {ids + begin,
              {groups.positions, begin == 0 ? groups.begin : groups.ends[begin - 1], groups.ends + begin, end - begin},
              groups_before + begin};
    }

    const int64_t* ids;
    PositionGroups groups;
    int64_t groups_before;
  };

  /// Divides all the groups into ranges, and calls `body(range)` on each range, in parallel. The wider the rows that
  /// `body` works on, the shorter the ranges.
  template <class Body>
  void for_each_range(const Kernel& kernel, int64_t width, const Body& body) const {
    const int64_t cuts =
        ceil_div(position_count / std::ssize(parts) + 1, frame_of(kernel).finer(2 * row_grain(width + 8)));
    kernel.parallel_for(std::ssize(parts) * cuts, 1, [&](int64_t piece, int64_t /*end*/) {
      const Part& part = parts[piece / cuts];
      if (part.groups == 0) return;
      const Range whole{
          ids + part.first, {positions + part.first, 0, ends + part.first, part.groups}, part.groups_before};
      // A group costs about as much as four positions.
      const std::span own(whole.groups.ends, part.groups);
      const auto start = [&](int64_t cut) {
        const auto is_before = [&](const int32_t& end) {
          return (end + 4 * (&end - own.data())) * cuts < (own.back() + int64_t{4} * part.groups) * cut;
        };
        return std::ranges::partition_point(own, is_before) - own.begin();
      };
      body(whole.sub(start(piece % cuts), start(piece % cuts + 1)));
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
  /// If there are several lookups, the one that each position belongs to.
  int32_t* lookups;

 private:
  static constexpr int64_t kHeadLength = 1 + kMostParts * sizeof(Part) / sizeof(int64_t);
};

}  // namespace lacuna::detail
