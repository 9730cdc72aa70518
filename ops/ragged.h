// Sequences with no padding.
//
// Bags give each example a sequence of ids. A value on their ragged axis has a row for each id, one sequence after
// another. `lookup(table, history)` is such a value, of the shape [history.ids, width]. Ops that work on each row, such
// as `dense`, take it as it is. The ops here work within each sequence, and find the bags from the value's first axis.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>

namespace lacuna::ragged {

/// [ids]: the ids of the bags, and the weights of weighted bags.
Ids ids(Bags bags, SourceLocation where = {});
Dense weights(Bags bags, SourceLocation where = {});

/// [batch]: the number of ids in each bag.
Ids lengths(Bags bags, SourceLocation where = {});

struct PositionsOptions {
  /// If true, the last id of a bag has the position 0, and the one before it 1.
  bool from_end = false;
};

/// [ids]: 0, 1, 2... within each bag.
Ids positions(Bags bags, PositionsOptions options = {}, SourceLocation where = {});

/// From [batch, ...] to [ids, ...]: each example's row, once for each id in its bag.
Dense repeat(Dense x, Bags bags, SourceLocation where = {});
Ids repeat(Ids x, Bags bags, SourceLocation where = {});

// From [ids, ...] to [batch, ...]. An empty sequence gives zeros, or the id -1. The gradient of a maximum is divided
// equally among the rows that tie for it.
Dense sum(Dense x, SourceLocation where = {});
Dense mean(Dense x, SourceLocation where = {});
Dense max(Dense x, SourceLocation where = {});
Dense last(Dense x, SourceLocation where = {});
Ids last(Ids x, SourceLocation where = {});

// The rest keep the shape [ids, ...].

/// The softmax along each sequence, for each column by itself.
Dense softmax(Dense x, SourceLocation where = {});
/// The running sum along each sequence.
Dense cumsum(Dense x, SourceLocation where = {});

/// Moves each row `by` positions later in its sequence, or earlier if `by` is negative. A position that nothing moves
/// to gets zeros, or the id -1. So shift(ids, -1) is each position's next id, with -1 at the end.
Dense shift(Dense x, int64_t by, SourceLocation where = {});
Ids shift(Ids x, int64_t by, SourceLocation where = {});

}  // namespace lacuna::ragged
