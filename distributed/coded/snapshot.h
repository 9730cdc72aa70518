// Telling whether a worker's replica is rank 0's, and making it so.
#pragma once

#include "distributed/transport/message.h"
#include "graph/runtime/state.h"

namespace lacuna::detail {

/// The lineage's origin, worked out afresh if the variables have been edited. kNoOrigin for a replica that is behind.
uint64_t origin_of(State& state, int64_t call);

/// The seed, the step count and every variable.
void write_snapshot(State& state, Message& message);
/// Changes nothing if it throws.
void load_snapshot(Reader snapshot, State& state);

}  // namespace lacuna::detail
