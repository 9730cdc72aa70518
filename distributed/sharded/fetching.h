// Fetching rows. A rank sends each owner the distinct ids that it wants, and gets their rows as a small table of its
// own. The lookups then read that table, with renumbered ids.
#pragma once

#include <memory>
#include <optional>

#include "distributed/sharded/routing.h"

namespace lacuna::detail {

/// The ops and Parcels that fetch the rows of one Ids or Bags value. They can serve any tables of the same length.
class Fetching {
 public:
  /// The padding id of the renumbered ids.
  static constexpr int64_t kPadding = -1;

  Fetching(ShardedRows rows, std::optional<int64_t> padding);

  /// Takes the ids and their groups. Returns the ids, each replaced by its row's position among the fetched rows.
  std::shared_ptr<const Op> renumber() const;
  /// Takes the renumbered ids. It brings each owner the slots that the ranks want.
  std::shared_ptr<Parcel> ids() const;
  /// Takes the result of `ids`, and a table. It brings the fetched rows, as a Table.
  std::shared_ptr<Parcel> rows(int64_t width) const;
  /// Takes IndexedSlices of the fetched rows, and returns them as slices of the whole table.
  std::shared_ptr<const Op> original_ids() const;

  /// What was found in this step.
  struct Route {
    /// The part of a list that is for one owner, or from one rank.
    static std::span<const int64_t> part(std::span<const int64_t> all, const std::vector<int64_t>& starts, int rank) {
      return all.subspan(starts[rank], starts[rank + 1] - starts[rank]);
    }

    ShardedRows rows;
    std::optional<int64_t> padding;

    // What this rank wants: each row's slot, id and group, sorted by owner, and where each owner's rows start.
    std::vector<int64_t> wanted_slots{};
    std::vector<int64_t> wanted_ids{};
    std::vector<int64_t> wanted_groups{};
    std::vector<int64_t> wanted_starts{};
    // What the ranks want from this one.
    std::vector<int64_t> asked_slots{};
    std::vector<int64_t> asked_starts{};
    /// Empty until a gradient has numbered `asked_slots`, which it does for all the tables.
    std::vector<int64_t> distinct_slots{};
    IdNumbering numbering{};
  };
  const std::shared_ptr<Route>& route() const { return route_; }

 private:
  std::shared_ptr<Route> route_;
};

}  // namespace lacuna::detail
