// The reverse sweep.
#pragma once

#include <lacuna/autodiff/gradients.h>

#include <vector>

namespace lacuna::detail {

/// As `gradients`, but the handle is empty where the loss does not depend on the value. For use inside a Composite.
std::vector<Value> sweep_gradients(const Dense& loss, const std::vector<Value>& wrt, AggregationMethod method);

}  // namespace lacuna::detail
