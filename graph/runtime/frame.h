// What a kernel sees of a running step. The library's ops use this where the public Kernel is not enough.
#pragma once

#include <lacuna/graph/op.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "graph/dim_algebra.h"
#include "graph/node.h"
#include "graph/random.h"
#include "graph/store/row_view.h"
#include "graph/store/shard.h"
#include "graph/system/effort.h"

namespace lacuna::detail {

class ChangedRows;
class KeyedRows;
class Threads;
class TileRunner;
class TimedStep;

/// For each axis of a value, how many elements apart two neighbours along that axis are in memory.
using Steps = std::array<int64_t, kMaxRank>;

/// Where one value is during a step.
///
///   kind            floats     ints       shape
///   Dense           elements              its own
///   Ids                        elements   its own
///   Bags            weights    ids        [bags, ids]
///   Table           (see `row_view`)      [rows, row width]
///   IndexedSlices   rows       indices    [most rows, row width], of which the first `row_count` are in use
struct Slot {
  void set_shape(std::span<const int64_t> lengths) {
    shape = lengths;
    size = element_count(lengths);
  }
  /// The length of the last axis; 1 for a scalar.
  int64_t width() const { return shape.empty() ? 1 : shape.back(); }
  /// The number of rows, where a row runs along the last axis.
  int64_t rows() const { return shape.empty() ? 1 : element_count(shape.first(shape.size() - 1)); }
  /// The rows of a Table, as the store lays them out, or the rows of a Dense along its last axis.
  RowView row_view() const { return stored.data != nullptr ? stored : RowView{floats, rows(), width(), width()}; }
  /// The number of floats in use, for a Dense or an IndexedSlices.
  int64_t float_count() const { return node->type.kind == Kind::INDEXED_SLICES ? row_count * width() : size; }

  const Node* node = nullptr;
  float* floats = nullptr;
  int64_t* ints = nullptr;
  const int64_t* offsets = nullptr;
  std::span<const int64_t> shape{};
  int64_t size = 0;
  int64_t row_count = 0;
  /// Set only for a Table.
  RowView stored{};
  /// Which rows of the whole table `stored` holds.
  Shard shard{};
  /// Set only for a keyed table. The rows of `stored` are then its slots.
  KeyedRows* keys = nullptr;
  /// Set only for a Table.
  ChangedRows* changed = nullptr;
  /// Set only for a strided view. Any other Dense is row-major with no gaps.
  std::optional<Steps> steps{};
  /// If the slot holds one tile of a value, how many positions of the first axis belong to earlier tiles.
  int64_t rows_before = 0;
};

/// Where this rank's examples stand among those of all ranks.
struct BatchShare {
  int64_t first_example = 0;
  /// If the ranks divide one batch among them, the symbols' values for the whole batch. Otherwise empty.
  Bindings whole{};
  /// True for exactly one share in the job. That share counts the terms that involve no examples.
  bool is_first = true;
  /// True if the nodes of this share are not run, because nothing will read them.
  bool is_idle = false;
  /// For each ragged axis, how many of its positions belong to earlier shares.
  Bindings first_ids{};
};

/// What is the same for every node in one call of a step.
struct Call {
  uint64_t seed = 0;
  int64_t step = 0;
  bool training = false;
  int threads = 1;
  /// The threads themselves. It may be null if `threads` is 1.
  const Threads* pool = nullptr;
  /// Null unless the step is being profiled.
  const TimedStep* timed = nullptr;
  /// See `TimedStep::is_cut_for_many`.
  bool is_cut_for_many = false;
};

/// What is the same for all the nodes that work on one share of the batch.
struct Environment : Call {
  /// The value that a dimension has in one process. Use it for a dimension that an op takes as an argument, because
  /// `bindings` count only this share's examples.
  int64_t value_of(const Dim& dim) const { return evaluate(dim, share.whole.empty() ? bindings : share.whole); }

  Bindings bindings{};
  BatchShare share{};
};

/// Whether a kernel shares out its work among the threads.
enum class Sharing : uint8_t {
  ALWAYS,
  /// The node is running on a tile, and some threads are idle.
  FROM_TILE,
  /// The node is running on a tile, and the other threads have tiles of their own.
  NONE
};

struct Frame {
  /// The number of threads that the kernel has. Use it only to divide work whose result does not depend on how the work
  /// is divided.
  int threads() const { return sharing == Sharing::NONE ? 1 : environment->threads; }
  /// Like `threads`, but in some steps a profile times the pieces that many threads would get.
  int threads_to_cut_for() const { return environment->is_cut_for_many ? 128 : threads(); }
  bool is_alone() const { return threads_to_cut_for() == 1; }
  /// The length of a piece, for such work. The `usual` one suits a few threads, and many threads get shorter ones.
  int64_t finer(int64_t usual) const {
    return std::max<int64_t>(1, usual / std::clamp(threads_to_cut_for() / 4, 1, 8));
  }
  const Slot& input(size_t index) const { return *inputs[index]; }
  /// This step's stream of random numbers for `name`.
  RandomStream random(std::string_view name) const { return {environment->seed, name, environment->step}; }
  /// How many elements of this value belong to earlier tiles and lower ranks. A random number depends on its element's
  /// position in the whole batch, so it does not depend on how the batch is split.
  int64_t elements_before(const Slot& slot) const;

  /// The node that a profile counts the time for, or kNoNode.
  NodeId id = kNoNode;
  std::span<const Slot* const> inputs{};
  Slot* output = nullptr;
  /// Uninitialised working memory, of the size that `Builtin::scratch_bytes` asked for.
  std::byte* scratch = nullptr;
  const Environment* environment = nullptr;
  /// True if the output uses the memory of input 0.
  bool is_view = false;
  Sharing sharing = Sharing::ALWAYS;
  /// Set only for a Region.
  TileRunner* tiles = nullptr;
};

inline const Frame& frame_of(const Kernel& kernel) { return Access::frame(kernel); }

/// Returns the slot of a Constant node. The caller must still set the slot's shape.
Slot constant_slot(const Node& node);

void run_kernel(const Frame& frame);
/// Calls `run_kernel` unless the node's share is idle. If the step is being profiled, it times the node and returns its
/// effort.
Effort run_node(const Frame& frame);

}  // namespace lacuna::detail
