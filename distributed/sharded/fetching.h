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

  /// Takes the ids. Returns them with each id replaced by its row's position among the fetched rows.
  std::shared_ptr<const Op> renumber() const;
  /// Takes the renumbered ids. It brings each owner the slots that the ranks want.
  std::shared_ptr<Parcel> ids() const;
  /// Takes the result of `ids`, and a table. It brings the fetched rows, as a Table.
  std::shared_ptr<Parcel> rows(int64_t width) const;
  /// Takes IndexedSlices of the fetched rows, and returns them as slices of the whole table.
  std::shared_ptr<const Op> original_ids() const;

  struct Route;

 private:
  std::shared_ptr<Route> route_;
};

}  // namespace lacuna::detail
