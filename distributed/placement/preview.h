// Strategies for drawing a distributed step in one process. A step that they compile must never be called.
#pragma once

#include <lacuna/distributed/allreduce.h>
#include <lacuna/distributed/coded.h>
#include <lacuna/distributed/sharded.h>

namespace lacuna::detail {

Strategy preview_allreduce(int ranks, const distributed::AllreduceOptions& options);
Strategy preview_sharded(int ranks, const distributed::ShardedOptions& options);
Strategy preview_coded(int ranks, const distributed::CodedOptions& options);

}  // namespace lacuna::detail
