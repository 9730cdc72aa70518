// What the ops that move rows have in common.
#pragma once

#include <lacuna/graph/op.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ops/simd/rows.h"

namespace lacuna::detail {

/// Adds a node whose first input is a table, and names it after the table.
Dense read_table(const std::shared_ptr<const Op>& op, const std::vector<Value>& inputs, SourceLocation where);

void parallel_gather(const Kernel& kernel, const PickedRows& picked, float* out);

/// The number of partitions, one for each task, to use when scattering `rows` rows. See `is_in_partition`.
int scatter_partitions(const Kernel& kernel, int64_t rows, int64_t width);

/// Adds row i of `values` to row `targets[i]` of `matrix`. Each row of `matrix` gets its terms in order, so the result
/// is bit for bit the same for any number of threads.
void parallel_scatter_add(const Kernel& kernel, const float* values, int64_t width, std::span<const int64_t> targets,
                          float* matrix);

void parallel_zero(const Kernel& kernel, float* out, int64_t count);
/// Does nothing if `from` is `to`.
void parallel_copy(const Kernel& kernel, const float* from, int64_t count, float* to);

}  // namespace lacuna::detail
