// Bringing the rows of a gradient to their owners. There, the slices name slots and not ids.
#pragma once

#include <memory>

#include "distributed/sharded/routing.h"

namespace lacuna::detail {

/// Takes this rank's coalesced IndexedSlices. It brings each owner the sum of all ranks' rows that it owns, times
/// `factor`.
std::shared_ptr<Parcel> gradient_rows(ShardedRows rows, float factor);

/// Takes IndexedSlices that are the same on every rank, and returns the rows that this rank owns.
std::shared_ptr<const Op> keep_own_rows(ShardedRows rows);

}  // namespace lacuna::detail
