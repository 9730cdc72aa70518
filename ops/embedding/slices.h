// Sums of dense and sparse terms, as autodiff builds them.
#pragma once

#include <lacuna/graph/graph.h>

#include <vector>

#include "graph/node.h"

namespace lacuna::detail {

inline Type slices_type(const Dim& most_rows, const Dim& row_width, bool coalesced = false) {
  return {.kind = Kind::INDEXED_SLICES, .shape = {most_rows, row_width}, .coalesced = coalesced};
}

/// Slices with no rows: a table's zero gradient.
IndexedSlices empty_slices(Graph graph, int64_t row_width);

/// Sums IndexedSlices of one width into coalesced slices. `running` marks one step of a running sum: the result then
/// reuses the first term's memory, even if it must wait for that term's other readers.
IndexedSlices merge(const std::vector<Value>& terms, bool running);

/// Sums Dense terms of one shape, and IndexedSlices that stand for a matrix of that shape. The result is Dense unless
/// all the terms are IndexedSlices. `running` is as in `merge`.
Value sum_terms(std::vector<Value> terms, bool running);

/// True for a node of `merge` or `coalesce`, whose value is the sum of its inputs.
bool is_merge(const Node& node);
/// True for a node of `sum_terms` whose terms are all Dense.
bool is_dense_sum(const Nodes& nodes, const Node& node);
bool is_to_dense(const Node& node);

}  // namespace lacuna::detail
