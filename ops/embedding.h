// Reading tables, and the IndexedSlices that come back as their gradients.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <optional>

namespace lacuna {

struct LookupOptions {
  /// An id that reads as a row of zeros and gets no gradient. It need not be a row of the table: -1 will do.
  /// For a keyed table it is -1 unless you choose another.
  std::optional<int64_t> padding_id{};
};

/// Reads the table's row for each id. The result has the shape of `ids` followed by the row width. An id outside the
/// table fails the step.
Dense lookup(Table table, Ids ids, LookupOptions options = {}, SourceLocation where = {});

/// A row for each id of the bags, one bag after another. The first axis is ragged: see ops/ragged.h. The bags' weights
/// are ignored.
Dense lookup(Table table, Bags bags, LookupOptions options = {}, SourceLocation where = {});

/// How the rows of a bag are combined. An id's weight is 1 if the bags are not weighted.
///   SUM             the sum of weight * row
///   MEAN            that sum, divided by the sum of the weights
///   SQRT_N          that sum, divided by the square root of the sum of the squared weights
///   SUM_OF_SQUARES  the sum of (weight * row)^2, element by element, as a factorization machine needs
enum class Combiner { SUM, MEAN, SQRT_N, SUM_OF_SQUARES };

struct BagLookupOptions {
  Combiner combiner = Combiner::SUM;
  /// An id that is left out of its bag. For a keyed table it is -1 unless you choose another.
  std::optional<int64_t> padding_id{};
};

/// Combines the rows of each bag into one row, so the result is [batch, row width]. A bag that is empty, or whose
/// divisor is zero, gives zeros.
Dense bag_lookup(Table table, Bags bags, BagLookupOptions options = {}, SourceLocation where = {});
/// The same for the rows of a computed matrix, as a layer of a graph network needs. The gradient is dense.
Dense bag_lookup(Dense matrix, Bags bags, BagLookupOptions options = {}, SourceLocation where = {});

struct LastIdsOptions {
  int64_t padding_id = -1;
};

/// Converts bags to a [batch, count] matrix, as attention over a history needs. Each row holds the last `count` ids of
/// one bag, in order, and a shorter bag is padded at the end. With a count of 3, {1, 2, 3, 4} gives {2, 3, 4} and {5}
/// gives {5, -1, -1}. The bags' weights are ignored.
Ids last_ids(Bags bags, int64_t count, LastIdsOptions options = {}, SourceLocation where = {});

/// The whole table as a [rows, row width] matrix, for tied weights or scoring every row. A loss that uses it gives the
/// table a dense gradient. It copies nothing, unless the table is not float32, or this is first called after a table of
/// short rows has been trained or loaded with its optimizer state.
Dense as_dense(Table table, SourceLocation where = {});

/// Reads rows of a computed matrix, as `lookup` reads rows of a table. The gradient is dense.
Dense gather(Dense matrix, Ids rows, SourceLocation where = {});

/// Builds IndexedSlices from row numbers and their values. `values` has the shape of `rows` followed by the row width.
IndexedSlices indexed_slices(Ids rows, Dense values, SourceLocation where = {});

/// Sums repeated rows, so that each row appears once. The order of the rows is unspecified, but repeatable.
IndexedSlices coalesce(IndexedSlices slices, SourceLocation where = {});

IndexedSlices scale(IndexedSlices slices, Dense scalar, SourceLocation where = {});
IndexedSlices scale(IndexedSlices slices, double factor, SourceLocation where = {});

/// The [rows, row width] matrix that the slices stand for.
Dense to_dense(IndexedSlices slices, const Dim& rows, SourceLocation where = {});

}  // namespace lacuna
