// The two nodes that apply one variable's gradient: a check, which may fail, and then a write, which cannot.
#pragma once

#include <vector>

#include "optim/rule.h"

namespace lacuna::detail {

/// `state` is the rule's arrays, then its counter if it has one.
Value add_update(const Method& method, const Value& variable, const Value& gradient, const std::vector<Value>& state);

}  // namespace lacuna::detail
