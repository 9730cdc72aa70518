// Training that does not wait for slow, frozen or dead workers.
#pragma once

#include <lacuna/distributed/code.h>
#include <lacuna/distributed/world.h>
#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <optional>

namespace lacuna::distributed {

struct CodedOptions {
  /// How many workers of each group a step can do without.
  int stragglers = 0;
  /// A worker's reply is 1/reduction of a gradient. It computes stragglers + reduction subsets of the batch.
  int reduction = 1;
  // As in CodeOptions.
  Scheme scheme = Scheme::GROUPED;
  double tolerance = CodeOptions().tolerance;
  /// False gives the result of one process. True computes the loss on each subset by itself and averages, as
  /// Batches::PER_RANK does on each rank: for losses in which examples meet, such as in-batch negatives.
  bool per_subset = false;
  /// The sums that rank 0 keeps for a straggler. Past this it drops them, and sends the weights when the worker is
  /// back. By default 256 MiB, or twice the variables if that is more.
  std::optional<int64_t> backlog_bytes{};
};

/// For `Runtime::use`. Every rank is fed the same batches. Rank 0 coordinates and the others are the code's workers; a
/// lone process trains by itself. Throws as `Code` does.
///
/// Only rank 0 is sure to be up to date: evaluate, save and decide there, and tell the others with `World::broadcast`.
/// A value for each example cannot be fetched from a training step.
Strategy coded(const World& world, const CodedOptions& options = {});

}  // namespace lacuna::distributed
