// The nodes that refuse a gradient before any variable is written.
#pragma once

#include "graph/builtin.h"
#include "optim/rule.h"

namespace lacuna::detail {

/// The gradient itself, once its rows are known to be the variable's and its values to be small enough to apply.
Value checked_gradient(const Method& method, const Value& gradient, const Value& variable);

/// The same for a SumById node that the update is to compute as it goes. The new node's value is that one's first
/// input.
NodeId add_unsummed_check(Fusion& fusion, const Method& method, const Node& summed, NodeId variable);

}  // namespace lacuna::detail
