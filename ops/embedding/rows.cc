#include "ops/embedding/rows.h"

#include <algorithm>
#include <string>

#include "graph/runtime/frame.h"

namespace lacuna::detail {

Dense read_table(const std::shared_ptr<const Op>& op, const std::vector<Value>& inputs, SourceLocation where) {
  const Graph graph = graph_of(inputs, op->name(), where);
  return add_named(graph, op, inputs, inputs.front().name() + "/" + std::string(op->name()), where).as<Dense>();
}

void parallel_gather(const Kernel& kernel, const PickedRows& picked, float* out) {
  kernel.parallel_for(
      std::ssize(picked.rows), frame_of(kernel).finer(picked_grain(picked.width())),
      [&](int64_t begin, int64_t end) { gather_rows(picked.sub(begin, end), out + begin * picked.width()); });
}

int scatter_partitions(const Kernel& kernel, int64_t rows, int64_t width) {
  // Every task reads all the targets and skips those of other partitions. More partitions therefore help only while
  // adding a row costs more than that skipping.
  const int64_t worthwhile = std::min(rows * width / (2 * kGrain), width / 8);
  return static_cast<int>(std::clamp<int64_t>(worthwhile, 1, frame_of(kernel).threads()));
}

void parallel_scatter_add(const Kernel& kernel, const float* values, int64_t width, std::span<const int64_t> targets,
                          float* matrix) {
  const int partitions = scatter_partitions(kernel, std::ssize(targets), width);
  kernel.parallel_for(partitions, 1, [&](int64_t partition, int64_t /*end*/) {
    scatter_add_rows(values, width, targets, static_cast<int>(partition), partitions, matrix);
  });
}

void parallel_zero(const Kernel& kernel, float* out, int64_t count) {
  kernel.parallel_for(count, 4 * kGrain, [&](int64_t begin, int64_t end) { std::fill(out + begin, out + end, 0.0F); });
}

void parallel_copy(const Kernel& kernel, const float* from, int64_t count, float* to) {
  if (from == to) return;
  kernel.parallel_for(count, 4 * kGrain,
                      [&](int64_t begin, int64_t end) { std::copy(from + begin, from + end, to + begin); });
}

}  // namespace lacuna::detail
