// The two nodes that apply one variable's gradient: a check, which may fail, and then a write, which cannot.
#pragma once

#include <vector>

#include "optim/rule.h"

namespace lacuna::detail {

/// Adds the check and the write, and returns the write. `state` holds the rule's state arrays, followed by its update
/// counter if it has one.
Value add_update(const Method& method, const Value& variable, const Value& gradient, const std::vector<Value>& state);

/// The Context of the Composite that is running, moved to the variable's scope and to another phase.
Context context_for(const Value& variable, std::string_view prefix, Phase phase);

}  // namespace lacuna::detail
