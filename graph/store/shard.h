// Which rank owns each row of a sharded table. Sharded checkpoints depend on it, so it must never change.
#pragma once

#include <cstdint>

#include "graph/random.h"
#include "graph/system/buffer.h"

namespace lacuna::detail {

/// One rank's part of a table. Each run of `ranks` consecutive rows is dealt out, one row to each rank, and all of them
/// get the run's number as their slot. So a shard has no holes. Real ids follow patterns, so the rank that is dealt the
/// first row of a run is chosen by a hash.
///
/// With the default values, the shard is the whole table, and a row's slot is its own number.
///
/// A key's owner is chosen by a hash. The owner knows the row by the key itself, which takes the place of a slot here.
struct Shard {
  struct Place {
    int owner;
    int64_t slot;
  };

  bool is_part() const { return ranks > 1; }
  /// The number of slots that each rank has. If `ranks` does not divide `rows`, some ranks' last slots hold no row.
  int64_t slots(int64_t rows) const { return ceil_div(rows, ranks); }

  Place place_of(int64_t row) const {
    if (is_keyed) return {first_owner(static_cast<int64_t>(mix(row))), row};
    const int64_t slot = row / ranks;
    const int owner = static_cast<int>(row % ranks) + first_owner(slot);
    return {owner >= ranks ? owner - ranks : owner, slot};
  }
  /// The row in one of this rank's slots. It is past the table's end if the slot holds no row.
  int64_t row_at(int64_t slot) const {
    const int offset = rank - first_owner(slot);
    return slot * ranks + (offset < 0 ? offset + ranks : offset);
  }
  int first_owner(int64_t slot) const { return static_cast<int>((mix(slot) >> 32) * ranks >> 32); }

  int rank = 0;
  int ranks = 1;
  bool is_keyed = false;
};

}  // namespace lacuna::detail
