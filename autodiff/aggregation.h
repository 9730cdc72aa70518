// The one place where the terms of a gradient are summed.
#pragma once

#include <lacuna/autodiff/gradients.h>

#include <vector>

namespace lacuna::detail {

/// The sum of one or more terms, Dense or IndexedSlices. It is IndexedSlices if they all are.
Value aggregate(std::vector<Value> terms, AggregationMethod method);

}  // namespace lacuna::detail
