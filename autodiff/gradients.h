// Reverse-mode differentiation. Gradients are ordinary nodes of the graph.
#pragma once

#include <lacuna/graph/graph.h>

#include <vector>

namespace lacuna {

/// How the gradient terms of a value with several consumers are summed. The results agree to rounding.
enum class AggregationMethod {
  /// Whichever of the others suits each sum.
  DEFAULT,
  /// One node with n inputs: the fewest passes over memory, but every term is alive at once.
  ADD_N,
  /// Balanced pairs, of depth ceil(log2 n): branches run in parallel, and rounding error grows as log n.
  TREE,
  /// A running sum, in place, in the order in which the terms are ready: a few terms are alive, whatever n is.
  EXPERIMENTAL_TREE
};

/// The gradient of the scalar `loss` with respect to each Dense or Table in `wrt`; zero where the loss does not depend
/// on it. A table's is IndexedSlices, in which rows may repeat, unless the loss uses `as_dense(table)`.
std::vector<Value> gradients(Dense loss, const std::vector<Value>& wrt,
                             AggregationMethod aggregation_method = AggregationMethod::DEFAULT,
                             SourceLocation where = {});

}  // namespace lacuna
