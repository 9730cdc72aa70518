// The sparse allreduce. Any number of tables travel in the same messages, so more tables need no more rounds.
#pragma once

#include <lacuna/distributed/allreduce.h>

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "distributed/collectives/rows.h"
#include "distributed/transport/link.h"

namespace lacuna::detail {

struct SparseTable {
  /// This rank's rows, with each id once. They must not lie in the memory of `sum`.
  RowsView own{};
  SlicesTensor* sum = nullptr;
  /// Set by `sparse_sum`.
  RowFormat format{};
};

/// Counts the ranks' rows, picks an algorithm if the options say AUTO, and runs the algorithm. Returns the algorithm
/// that ran.
distributed::Algorithm sparse_sum(Link& link, RowMerger& merger, std::span<SparseTable> tables,
                                  const distributed::SparseAllreduceOptions& options);

void allgather_sum(Link& link, RowMerger& merger, std::span<const SparseTable> tables);
void doubling_sum(Link& link, RowMerger& merger, std::span<const SparseTable> tables);
void partition_sum(Link& link, RowMerger& merger, std::span<const SparseTable> tables);
void dense_sum(Link& link, RowMerger& merger, std::span<const SparseTable> tables);

/// The algorithms' names on the command line, in the order of the enumerators.
inline constexpr std::array<std::string_view, 5> kAlgorithmNames{"auto", "allgather", "doubling", "partition", "dense"};

inline std::string_view name_of(distributed::Algorithm algorithm) {
  return kAlgorithmNames.at(static_cast<size_t>(algorithm));
}

}  // namespace lacuna::detail
