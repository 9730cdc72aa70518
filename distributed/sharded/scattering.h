// Bringing the rows of a gradient to their owners. There, the slices name slots and not ids.
#pragma once

#include <memory>

#include "distributed/sharded/fetching.h"

namespace lacuna::detail {

/// Takes this rank's coalesced IndexedSlices. It brings each owner the sum of all ranks' rows that it owns, times
/// `factor`.
/// It takes several terms, one for each of `routes`. A term with a route must have a row for each of that route's
/// groups, in their order. Its owners know those rows already, so no ids travel.
std::shared_ptr<Parcel> gradient_rows(ShardedRows rows, const std::vector<std::shared_ptr<Fetching::Route>>& routes,
                                      float factor);

/// Takes IndexedSlices that are the same on every rank, and returns the rows that this rank owns.
std::shared_ptr<const Op> keep_own_rows(ShardedRows rows);

}  // namespace lacuna::detail
