// The nodes that talk to other ranks.
#pragma once

#include <lacuna/distributed/allreduce.h>

#include <memory>
#include <vector>

#include "distributed/placement/placement.h"
#include "distributed/world/world_state.h"

namespace lacuna::detail {

/// The state that all exchanges of one compiled step have in common.
struct ExchangeContext {
  std::shared_ptr<WorldState> world;
  distributed::AllreduceOptions options;
  /// The signature of the call that is running.
  CallSignature signature{};
  int64_t exchanges = 0;
  int64_t exchanges_done = 0;
};

/// Adds one node that exchanges the inputs of all the `pending` nodes. That node runs after the exchange `previous`, if
/// there is one. Then adds a node for each result. Returns the exchange node; the result nodes follow it, in order.
NodeId add_exchange(const Graph& graph, const std::vector<Node>& pending, NodeId previous,
                    const std::shared_ptr<ExchangeContext>& context);

/// The second half of the allreduce pass. It replaces the PendingExchange nodes with as few exchanges as their
/// dependencies allow. All the sparse values that can travel together go in one exchange, and so do all the Parcels.
/// Dense values go in buckets, so that the early buckets overlap the rest of the backward pass. Each exchange waits for
/// the one before, so the exchanges have the same order on every rank.
Program bundle_exchanges(const Program& program, const std::shared_ptr<ExchangeContext>& context);

}  // namespace lacuna::detail
