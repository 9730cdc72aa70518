// Reading tables, and the IndexedSlices that come back as their gradients.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <optional>

namespace lacuna {

struct LookupOptions {
  /// An id that reads as a row of zeros and gets no gradient. It need not be a row of the table: -1 will do.
  std::optional<int64_t> padding_id{};
};

/// The rows that `ids` name: the shape of `ids`, then the row width. An id outside the table fails the step.
Dense lookup(Table table, Ids ids, LookupOptions options = {}, SourceLocation where = {});

/// What a bag's weighted sum of rows is divided by: 1, the sum of the weights, or the root of their sum of squares.
/// SUM_OF_SQUARES squares each weighted row before the sum, as a factorization machine needs.
enum class Combiner { SUM, MEAN, SQRT_N, SUM_OF_SQUARES };

struct BagLookupOptions {
  Combiner combiner = Combiner::SUM;
  /// An id that is left out of its bag.
  std::optional<int64_t> padding_id{};
};

/// One row for each bag: [batch, row width]. A bag that is empty, or whose divisor is zero, gives zeros.
Dense bag_lookup(Table table, Bags bags, BagLookupOptions options = {}, SourceLocation where = {});

struct LastIdsOptions {
  int64_t padding_id = -1;
};

/// Bags as a matrix [batch, count], for attention over a history: each bag's last `count` ids, in their order, and then
/// padding if it has fewer. Weights are not read.
Ids last_ids(Bags bags, int64_t count, LastIdsOptions options = {}, SourceLocation where = {});

/// The whole table as a [rows, row width] matrix, for tied weights or scoring every row. A loss that uses it gives the
/// table a dense gradient.
Dense as_dense(Table table, SourceLocation where = {});

/// Rows of a computed matrix, as `lookup` reads those of a table. The gradient is dense.
Dense gather(Dense matrix, Ids rows, SourceLocation where = {});

/// Slices made by hand: `values` has the shape of `rows`, then the row width.
IndexedSlices indexed_slices(Ids rows, Dense values, SourceLocation where = {});

/// The same sum with each row once. The order of rows is repeatable, but otherwise not promised.
IndexedSlices coalesce(IndexedSlices slices, SourceLocation where = {});

IndexedSlices scale(IndexedSlices slices, Dense scalar, SourceLocation where = {});
IndexedSlices scale(IndexedSlices slices, double factor, SourceLocation where = {});

/// The [rows, row width] matrix that the slices stand for.
Dense to_dense(IndexedSlices slices, const Dim& rows, SourceLocation where = {});

}  // namespace lacuna
