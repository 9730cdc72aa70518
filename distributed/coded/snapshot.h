// Telling whether a worker's replica is rank 0's, and making it so.
#pragma once

#include "distributed/transport/message.h"
#include "graph/runtime/state.h"

namespace lacuna::detail {

/// The lineage's origin, after taking in the rows that have been edited since it was last worked out. kNoOrigin for a
/// stale replica.
uint64_t origin_of(Store::Updater& store, Lineage& lineage, int64_t call);

/// The seed, the step count and every variable.
void write_snapshot(Store::Updater& store, const Lineage& lineage, Message& message);
/// Changes nothing if it throws.
void load_snapshot(Reader snapshot, Store::Updater& store, Lineage& lineage);

}  // namespace lacuna::detail
