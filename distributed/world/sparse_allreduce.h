// The sparse allreduce as a call of its own, outside any training step.
#pragma once

#include <lacuna/distributed/allreduce.h>

namespace lacuna::detail {

/// Does what `sparse_allreduce` does, and returns the algorithm that ran.
distributed::Algorithm run_sparse_allreduce(const distributed::World& world, SlicesTensor& slices,
                                            const distributed::SparseAllreduceOptions& options);

}  // namespace lacuna::detail
