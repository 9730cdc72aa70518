// How a member's Runtime skips calls, and gets its weights back.
#pragma once

#include <memory>

#include "distributed/world/world_state.h"
#include "graph/runtime/kept_calls.h"
#include "graph/store/store.h"

namespace lacuna::detail::groups {

/// Returns null unless the World's ranks are groups. The store must outlive the result.
std::unique_ptr<GroupReplica> join(const std::shared_ptr<WorldState>& world, Store& store);

}  // namespace lacuna::detail::groups
