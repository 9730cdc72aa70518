// How a member's Runtime skips calls, and gets its weights back.
//
// Every call that needs the weights is a KeptCall: a step, a read or a save. Its outcome is named by the number of
// collectives before it, and by a digest of its arguments. A member whose weights are out of date takes outcomes from a
// peer's journal, until it comes to the step for which it has been sent weights. Any other collective is run by every
// member. If its pieces are gone, the member takes the round's messages from the journal.
//
// A member that is merely slow fetches the weights and the outcomes first, and only then skips. So it never depends on
// a peer while its own weights are out of date. A skipping member sends no pieces. If that leaves its group with too
// few senders, each of the others sends enough pieces to decode the message.
#pragma once

#include <memory>

#include "distributed/world/world_state.h"
#include "graph/runtime/kept_calls.h"
#include "graph/store/store.h"

namespace lacuna::detail::groups {

/// Returns null unless the World's ranks are groups. The store must outlive the result.
std::unique_ptr<GroupReplica> join(const std::shared_ptr<WorldState>& world, Store& store);

}  // namespace lacuna::detail::groups
