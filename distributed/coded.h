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
  /// A worker's reply is 1/reduction of a gradient long. Each worker computes stragglers + reduction subsets of the
  /// batch.
  int reduction = 1;
  // These two mean the same as in CodeOptions.
  Scheme scheme = Scheme::GROUPED;
  double tolerance = CodeOptions().tolerance;
  /// If false, a step gives the result that one process would. If true, the loss is computed on each subset by itself
  /// and averaged, as Batches::PER_RANK does on each rank. Use true for a loss that makes examples depend on each
  /// other, such as with in-batch negatives.
  bool per_subset = false;
  /// The most bytes of gradient sums that rank 0 keeps for a straggler. Past this limit rank 0 drops the sums, and
  /// sends the weights instead when the worker is back. The default is 256 MiB, or twice the size of the variables if
  /// that is more.
  std::optional<int64_t> backlog_bytes{};
};

/// Returns a strategy for `Runtime::use` that sums gradients with a gradient code. Every rank must be fed the same
/// batches. Rank 0 coordinates, and the other ranks are the code's workers. A lone process trains by itself. Throws as
/// `Code`'s constructor does.
///
/// Only rank 0 is sure to be up to date: evaluate, save and decide there, and tell the others with `World::broadcast`.
/// A training step cannot fetch a tensor that has a value for each example.
Strategy coded(const World& world, const CodedOptions& options = {});

}  // namespace lacuna::distributed
