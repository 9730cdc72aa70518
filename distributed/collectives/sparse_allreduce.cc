#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/graph/error.h>

#include <array>
#include <limits>

#include "distributed/collectives/algorithms.h"
#include "distributed/collectives/cost.h"
#include "distributed/world/peers.h"
#include "ops/simd/rows.h"

namespace lacuna {
namespace detail {
namespace {

void check_slices(const SlicesTensor& slices) {
  const std::vector<int64_t>& shape = slices.values.shape;
  const int64_t size = std::ssize(slices.values.values);
  const bool fits = shape.size() == 2 && shape[0] == std::ssize(slices.indices) && shape[1] > 0 &&
                    shape[1] <= std::numeric_limits<int32_t>::max() && size == shape[0] * shape[1];
  if (fits) return;
  throw Error(
      fmt::format("sparse_allreduce: the shape must be [rows, row width], but it is [{}] with {} indices and {} values",
                  fmt::join(shape, ", "), slices.indices.size(), size));
}

}  // namespace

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

distributed::Algorithm run_sparse_allreduce(const distributed::World& world, SlicesTensor& slices,
                                            const distributed::SparseAllreduceOptions& options) {
  Peers& peers = *WorldAccess::peers(world);
  const std::array settings{static_cast<int>(options.algorithm), static_cast<int>(options.wire_format),
                            options.average ? 1 : 0};
  distributed::Algorithm algorithm{};
  peers.run({digest(std::as_bytes(std::span(settings)), digest("sparse_allreduce"))}, [&](Link& link) {
    check_slices(slices);
    SparseTable table{peers.merger().coalesce(RowsView::of(slices)), &slices};
    algorithm = sparse_sum(link, peers.merger(), std::span(&table, 1), options);
  });
  return algorithm;
}

}  // namespace detail

void distributed::sparse_allreduce(const World& world, SlicesTensor& slices, const SparseAllreduceOptions& options) {
  detail::run_sparse_allreduce(world, slices, options);
}

}  // namespace lacuna
