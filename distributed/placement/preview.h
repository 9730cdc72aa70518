// Strategies for drawing a distributed step in one process. A step that they compile must never be called.
#pragma once

#include <lacuna/distributed/allreduce.h>
#include <lacuna/distributed/coded.h>
#include <lacuna/distributed/sharded.h>

#include <string>

namespace lacuna::detail {

// If the ranks are groups, `coding` says how their messages are coded.
Strategy preview_allreduce(int ranks, const distributed::AllreduceOptions& options, const std::string& coding = "");
Strategy preview_sharded(int ranks, const distributed::ShardedOptions& options, const std::string& coding = "");
Strategy preview_coded(int ranks, const distributed::CodedOptions& options);

}  // namespace lacuna::detail
