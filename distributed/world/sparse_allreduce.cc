#include "distributed/world/sparse_allreduce.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/graph/error.h>

#include <array>
#include <limits>

#include "distributed/collectives/algorithms.h"
#include "distributed/world/world_state.h"

namespace lacuna {
namespace detail {
namespace {

void check_slices(const SlicesTensor& slices) {
  for (const int64_t id : slices.indices) {
    if (id < 0 || id == RowFormat::kNoLimit) throw Error(fmt::format("{} cannot be the id of a row", id));
  }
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

distributed::Algorithm run_sparse_allreduce(const distributed::World& world, SlicesTensor& slices,
                                            const distributed::SparseAllreduceOptions& options) {
  WorldState& state = *WorldAccess::state(world);
  const std::array settings{static_cast<int>(options.algorithm), static_cast<int>(options.wire_format),
                            options.average ? 1 : 0};
  distributed::Algorithm algorithm{};
  state.link().run({digest(std::as_bytes(std::span(settings)), digest("sparse_allreduce"))}, [&](Link& link) {
    check_slices(slices);
    SparseTable table{state.merger().coalesce(RowsView::of(slices)), &slices};
    algorithm = sparse_sum(link, state.merger(), std::span(&table, 1), options);
  });
  return algorithm;
}

}  // namespace detail

void distributed::sparse_allreduce(const World& world, SlicesTensor& slices, const SparseAllreduceOptions& options) {
  detail::run_sparse_allreduce(world, slices, options);
}

}  // namespace lacuna
