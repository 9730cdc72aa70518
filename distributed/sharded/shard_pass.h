// The pass that makes a program reach the rows of sharded tables through their owners.
#pragma once

#include <lacuna/distributed/allreduce.h>

#include "distributed/placement/placement.h"
#include "distributed/sharded/table_uses.h"
#include "graph/store/shard.h"

namespace lacuna::detail {

/// Rewrites a program from `place_exchanges`, or one without updates that each rank runs on its own feeds:
/// - A lookup fetches its rows, or is pooled at the owners.
/// - A table's gradient is summed only at the owners of its rows, and is checked, clipped and applied there. With
///   `averages`, the sum is divided by the number of ranks.
/// - The ops between that sum and its update say `is_row_wise`, and run on each owner's rows. A global norm becomes the
///   norm of the owners' norms.
///
/// The new PendingExchange nodes need new GlobalLengths, which are added to `placed.lengths`.
Program shard_tables(PlacedProgram& placed, const TableUses& uses, Shard shard,
                     const distributed::AllreduceOptions& options);

}  // namespace lacuna::detail
