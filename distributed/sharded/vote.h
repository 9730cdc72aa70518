// Agreeing on whether a step may write. Only its owner checks a row's gradient, so one rank may refuse a step alone.
#pragma once

#include <exception>
#include <span>

#include "distributed/transport/link.h"
#include "graph/node.h"

namespace lacuna::detail {

/// Collective. `own` is null, or this rank's NonFiniteError. Returns null if no rank has one, and otherwise the same
/// error on every rank: that of the lowest rank with one. `variables` are the ops of those that the step updates.
std::exception_ptr first_refusal(Link& link, const std::exception_ptr& own, std::span<const Op* const> variables);

}  // namespace lacuna::detail
