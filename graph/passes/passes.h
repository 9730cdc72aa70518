// The passes that run on every program. Each leaves its argument as it was, and its dead nodes behind.
#pragma once

#include "graph/passes/program.h"

namespace lacuna::detail {

/// Bypasses the nodes that do nothing: stop_gradient, gradient markers, dropout in evaluation, coalescing what is
/// coalesced.
Program remove_identities(const Program& program);

/// Merges nodes that have equal ops and the same inputs, but never random ops of the user's.
Program merge_common_subexpressions(const Program& program);

/// Lets each op take over the work of nodes that lead up to it, where that saves time or memory.
Program fuse(const Program& program);

/// Updates run side by side, so one whose gradient is itself a variable's memory is given a copy.
Program isolate_updates(const Program& program);

}  // namespace lacuna::detail
