// The passes that run on every program. Each pass returns a new program and does not change its argument. Nodes that
// are dead in the argument are not copied.
#pragma once

#include "graph/passes/program.h"

namespace lacuna::detail {

/// Removes the nodes that do nothing: stop_gradient, gradient markers, dropout in evaluation, and the coalescing of
/// slices that are already coalesced.
Program remove_identities(const Program& program);

/// Merges nodes that have equal ops and the same inputs. A user's random ops are never merged.
Program merge_common_subexpressions(const Program& program);

/// Replaces a node and some of the nodes before it by one node, where that saves time or memory. See fusion.h.
Program fuse(const Program& program, bool bfloat16_products = false);

/// Copies any gradient that is a variable or a view of a variable. Updates run in parallel, so one update must not read
/// memory that another writes.
Program isolate_updates(const Program& program);

}  // namespace lacuna::detail
