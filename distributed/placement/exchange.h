// The nodes that talk to other ranks.
#pragma once

#include <lacuna/distributed/allreduce.h>

#include <memory>
#include <vector>

#include "distributed/placement/placement.h"
#include "distributed/world/world_state.h"

namespace lacuna::detail {

/// What one compiled step's exchanges share.
struct ExchangeContext {
  std::shared_ptr<WorldState> world;
  distributed::AllreduceOptions options;
  /// Of the step that is running.
  CallSignature signature{};
  int64_t exchanges = 0;
  int64_t exchanges_done = 0;
};

/// Adds one node that exchanges all of `pending`'s inputs after the exchange `previous`, if there is one, and then a
/// node for each result. Returns the first node; the results follow it, in order.
NodeId add_exchange(const Graph& graph, const std::vector<Node>& pending, NodeId previous,
                    const std::shared_ptr<ExchangeContext>& context);

/// The second half of the pass. It replaces the PendingExchange nodes with as few exchanges as their dependencies
/// allow: all the sparse values that can go together do, and dense ones go in buckets, so that the early ones overlap
/// the rest of the backward pass. Each exchange waits for the one before, which gives them one order on every rank.
Program bundle_exchanges(const Program& program, const std::shared_ptr<ExchangeContext>& context);

}  // namespace lacuna::detail
