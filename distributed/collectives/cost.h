// Before sending any rows, the ranks exchange counts of their rows and pick an algorithm from those counts.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "distributed/collectives/algorithms.h"

namespace lacuna::detail {

/// The row counts of one table, over all ranks.
struct RowCounts {
  static constexpr int kSketchBits = 7;

  /// The number of distinct rows, to within about a tenth.
  double union_rows() const;

  int64_t width = 0;
  int64_t id_limit = 0;
  /// The sum of all ranks' row counts, and the largest count of any one rank.
  int64_t total_rows = 0;
  int64_t most_rows = 0;
  /// HyperLogLog registers.
  std::array<uint8_t, 1 << kSketchBits> sketch{};
};

/// Throws for ranks that disagree on a row width.
std::vector<RowCounts> count_rows_of_all_ranks(Link& link, std::span<const SparseTable> tables);

/// Every rank gets the same answer. The tables' formats must be set.
distributed::Algorithm cheapest_algorithm(std::span<const RowCounts> counts, std::span<const SparseTable> tables,
                                          int ranks);

}  // namespace lacuna::detail
