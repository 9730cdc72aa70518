// The reverse sweep.
#pragma once

#include <lacuna/autodiff/gradients.h>

#include <vector>

namespace lacuna::detail {

/// Like `gradients`, but returns an empty handle for a value that the loss does not depend on. Call it inside a
/// Composite.
std::vector<Value> sweep_gradients(const Dense& loss, const std::vector<Value>& wrt, AggregationMethod method);

}  // namespace lacuna::detail
