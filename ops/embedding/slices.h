// Sums of dense and sparse terms, as autodiff builds them.
#pragma once

#include <lacuna/graph/graph.h>

#include <vector>

namespace lacuna::detail {

inline Type slices_type(const Dim& most_rows, const Dim& row_width, bool coalesced = false) {
  return {.kind = Kind::INDEXED_SLICES, .shape = {most_rows, row_width}, .coalesced = coalesced};
}

/// Slices with no rows: a table's zero gradient.
IndexedSlices empty_slices(Graph graph, int64_t row_width);

/// The sum of slices of one width, coalesced. With `running`, the first term's memory is reused even if that means
/// waiting for its other readers.
IndexedSlices merge(const std::vector<Value>& terms, bool running);

/// The sum of Dense terms of one shape and of slices of that matrix; Dense unless all are slices. `running` as above.
Value sum_terms(std::vector<Value> terms, bool running);

}  // namespace lacuna::detail
