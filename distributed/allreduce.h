// Summing gradients across ranks: on its own, or as part of every training step.
#pragma once

#include <lacuna/distributed/world.h>
#include <lacuna/graph/runtime/runtime.h>
#include <lacuna/graph/tensor.h>

namespace lacuna::distributed {

/// How row-sparse values are summed. Every algorithm gives the same rows and, up to rounding, the same values.
enum class Algorithm {
  /// Picks the cheapest of the other algorithms in each call, from row counts that the ranks exchange first.
  AUTO,
  /// Every rank sends its rows to every other.
  ALLGATHER,
  /// Ranks merge with partners at distance 1, 2, 4...
  DOUBLING,
  /// Each row is summed by one rank, picked by a hash of its id, and then sent to all.
  PARTITION,
  /// The rows are summed as a dense matrix, up to the highest row that any rank has.
  DENSE
};

/// How the values of sparse rows travel. Sums are always made in float32.
enum class WireFormat {
  FLOAT32,
  /// Half the bytes, and 8 bits of precision.
  BFLOAT16
};

struct SparseAllreduceOptions {
  Algorithm algorithm = Algorithm::AUTO;
  WireFormat wire_format = WireFormat::FLOAT32;
  /// Divides the sum by the number of ranks.
  bool average = false;
};

/// Replaces `slices` with the sum of all ranks' slices. Every rank must call this function, and gets the same bytes.
/// Rows may repeat in the input. The sum holds each row that any rank has exactly once, in no promised order.
/// `slices.values.shape` is [rows, row width], even with no rows. If the call throws, `slices` may hold anything.
void sparse_allreduce(const World& world, SlicesTensor& slices, const SparseAllreduceOptions& options = {});

enum class Batches {
  /// Every rank is fed the same batch and works on its share. The step equals one process's, up to rounding.
  GLOBAL,
  /// Every rank is fed rows of its own. Gradients and fetched scalars are averaged over the ranks. Other fetches are
  /// the rank's own. Use this for a loss that makes examples depend on each other, such as with in-batch negatives.
  PER_RANK,
  /// Every rank is fed only its own share of the batch. The batch is rank 0's examples, then rank 1's, and so on, and
  /// a share may have any size, even 0. The step equals one process's on the whole batch, up to rounding. A fetch that
  /// has a value for each example holds the rank's own examples. Shared feeds must be the same on every rank.
  SHARES
};

struct AllreduceOptions {
  Algorithm algorithm = Algorithm::AUTO;
  WireFormat wire_format = WireFormat::FLOAT32;
  Batches batches = Batches::GLOBAL;
};

/// Returns a strategy for `Runtime::use` that sums gradients by allreduce. Every rank must then make each call of a
/// training step. All ranks start from rank 0's weights, and have the same bytes in their weights after each step.
/// Evaluation steps stay local, so any rank may run them alone.
Strategy allreduce(const World& world, const AllreduceOptions& options = {});

}  // namespace lacuna::distributed
