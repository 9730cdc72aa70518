#include "distributed/collectives/algorithms.h"
#include "distributed/collectives/cost.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {

distributed::Algorithm sparse_sum(Link& link, RowMerger& merger, std::span<SparseTable> tables,
                                  const distributed::SparseAllreduceOptions& options) {
  using distributed::Algorithm;
  const std::vector<RowCounts> counts = count_rows_of_all_ranks(link, tables);
  for (size_t t = 0; t < tables.size(); ++t)
    tables[t].format = {counts[t].width, counts[t].id_limit, options.wire_format};
  const Algorithm algorithm =
      options.algorithm == Algorithm::AUTO ? cheapest_algorithm(counts, tables, link.size()) : options.algorithm;
  link.extend_signature(static_cast<uint64_t>(algorithm));
  switch (algorithm) {
    case Algorithm::DOUBLING: doubling_sum(link, merger, tables); break;
    case Algorithm::PARTITION: partition_sum(link, merger, tables); break;
    case Algorithm::DENSE: dense_sum(link, merger, tables); break;
    default: allgather_sum(link, merger, tables);
  }
  for (const SparseTable& table : tables) {
    std::vector<float>& values = table.sum->values.values;
    if (options.average)
      scale_floats(values.data(), 1 / static_cast<float>(link.size()), std::ssize(values), values.data());
  }
  return algorithm;
}

}  // namespace lacuna::detail
