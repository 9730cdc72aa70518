// The one place where the terms of a gradient are summed.
#pragma once

#include <lacuna/autodiff/gradients.h>

#include <vector>

namespace lacuna::detail {

/// Sums one or more terms, each Dense or IndexedSlices. The sum is IndexedSlices only if all the terms are.
Value aggregate(std::vector<Value> terms, AggregationMethod method);

}  // namespace lacuna::detail
