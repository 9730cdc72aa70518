// Reverse-mode differentiation. Gradients are ordinary nodes of the graph.
#pragma once

#include <lacuna/graph/graph.h>

#include <vector>

namespace lacuna {

/// How the gradient terms of a value with several consumers are summed. The results agree to rounding.
enum class AggregationMethod {
  /// Chooses one of the other methods for each sum.
  DEFAULT,
  /// One node sums all n terms. This makes the fewest passes over memory, but all the terms are in memory at once.
  ADD_N,
  /// Terms are summed in pairs, in a balanced tree of depth ceil(log2 n). The branches run in parallel, and the
  /// rounding error grows as log n.
  TREE,
  /// Terms are added to a running sum, in place, in the order in which they become ready. Only a few terms are in
  /// memory at once, however large n is.
  EXPERIMENTAL_TREE
};

/// Returns the gradient of the scalar `loss` with respect to each Dense or Table in `wrt`. The gradient is zero for a
/// value that the loss does not depend on.
/// A table's gradient is IndexedSlices, in which rows may repeat. If the loss uses `as_dense(table)`, the table's
/// gradient is Dense instead.
std::vector<Value> gradients(Dense loss, const std::vector<Value>& wrt,
                             AggregationMethod aggregation_method = AggregationMethod::DEFAULT,
                             SourceLocation where = {});

}  // namespace lacuna
