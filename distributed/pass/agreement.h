// Making the ranks' replicas the same before they train.
#pragma once

#include <cstdint>

#include "distributed/peers.h"
#include "graph/runtime/state.h"

namespace lacuna::detail {

/// Fails the World unless every rank has the same `step` (a digest of the compiled graph and its options) and
/// variables. Then gives each rank rank 0's seed and step count, and rank 0's values of any variable that differs.
void agree_on_replicas(Peers& peers, State& state, uint64_t step);

}  // namespace lacuna::detail
