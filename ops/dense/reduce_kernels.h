// The kernels of reductions.
#pragma once

#include <lacuna/graph/op.h>

#include <cstddef>

#include "graph/builtin.h"

namespace lacuna::detail {

enum class Reducer { SUM, MAX };

/// Reduces the axes [begin, end) of the node's input. If the node has two inputs, sums their product, after
/// broadcasting. Several axes can be reduced only if each input steps through them as through one.
///
/// A long reduction is done in chunks of fixed size and then over their results. That lets it run in parallel, and
/// keeps its rounding error small.
void reduce_axes(const Kernel& kernel, Reducer reducer, size_t begin, size_t end);
int64_t reduction_scratch_bytes(const Extents& extents, size_t begin, size_t end);

}  // namespace lacuna::detail
