// Runs a Region for one Workspace.
//
// The batch is cut into tiles of about equal size. Consecutive tiles form a stretch, and each thread takes one stretch
// after another. A sum over examples gets a partial sum from each stretch, and the partial sums are added in order. The
// tiles and the stretches depend only on the feeds' shapes and on the lengths of their bags, so the result does not
// depend on the number of threads.
//
// There are 32 stretches: up to 256 if the sums are small, and fewer if their partial sums would pass 16 MiB. Threads
// that have no stretch to run take parts of the kernels that are still running.
//
// A ragged axis is cut at whole examples, so that each tile's values take about the same bytes. A long sequence may
// have a tile to itself, and the symbol `AXIS.longest` gives the room for it.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <vector>

#include "graph/runtime/frame.h"
#include "graph/runtime/region.h"
#include "graph/system/effort.h"

namespace lacuna::detail {

class TileRunner {
 public:
  explicit TileRunner(const Region& region) : region_(region) {}

  /// Lays out the memory for batches up to the capacity. Returns the bytes of scratch that the region's node needs.
  int64_t plan(const Bindings& capacity, int threads);
  /// Evaluates the shapes for the coming calls.
  void resize(const Bindings& bindings);
  /// If tiles fail, throws the error of the first of them.
  void run(const Kernel& kernel);

 private:
  /// One thread's values for one tile.
  struct alignas(64) Lane {
    std::vector<Slot> slots;
    std::vector<const Slot*> inputs;
    /// One for each entry of `Region::order`.
    std::vector<Frame> frames;
    /// For each of the region's shapes, its lengths in this tile.
    std::vector<std::vector<int64_t>> lengths;
    /// For each member that is Bags, the offsets of the tile's bags, counted from the tile's first id.
    std::vector<std::vector<int64_t>> offsets;
    std::byte* memory = nullptr;
    /// For each of the region's axes: the tile's first position, its length, and the length that the slots' shapes are
    /// set for.
    std::vector<int64_t> firsts, counts, shaped_for;
    /// While the step is profiled, the nanoseconds that each frame has taken.
    std::vector<int64_t> nanoseconds;
    /// The stretch that is running, or that has failed.
    int64_t stretch = 0;
    std::exception_ptr failure;
  };

  int64_t tiles_in(int64_t examples) const;
  /// Where an example starts on one of the region's axes.
  int64_t position_of(const Frame& outer, size_t axis, int64_t example) const;
  /// Sets `starts_` in a region that has ragged axes.
  void cut_by_bytes(const Frame& outer);
  void add_lane();
  void attach(Lane& lane, const Frame& outer, int64_t index) const;
  void set_shapes(Lane& lane) const;
  void point_at_tile(Lane& lane, const Frame& outer) const;
  /// `run` runs a stretch, and is given its lane's index.
  void run_lane(const Frame& outer, int64_t index, const Piece& run);
  void run_stretch(Lane& lane, const Frame& outer) const;
  /// Where a stretch stores its part of a sum. The first stretch uses the sum's own memory.
  float* partial_sum(const Frame& outer, int32_t member, int64_t stretch) const;
  void add_partial_sums(const Kernel& kernel) const;

  const Region& region_;
  std::vector<Lane> lanes_;

  // The scratch holds each lane's blocks and then the partial sums. A lane's last block is its kernels' scratch.
  std::vector<int64_t> block_offsets_;
  int64_t lane_bytes_ = 0;
  /// The bytes of one stretch's partial sums, and where among those bytes each member that is a SUM starts.
  int64_t sum_bytes_ = 0;
  std::vector<int64_t> partial_offsets_;
  /// The members that are SUMs.
  std::vector<int32_t> sums_;

  /// For each of the region's shapes, its lengths for all the examples.
  std::vector<std::vector<int64_t>> lengths_;
  /// For each of the region's axes, its length for all the examples.
  std::vector<int64_t> counts_;
  /// For each shape that is cut, the length of its first axis for one position of the region's axis.
  std::vector<int64_t> rows_for_each_;
  /// What `Region::Axis::bytes` add up to in a typical example, and in the whole batch.
  int64_t typical_bytes_ = 0;
  int64_t bytes_ = 0;
  /// A long example may fill the place of several tiles, so a call may have fewer than these.
  int64_t most_tiles_ = 0;
  int64_t most_stretches_ = 0;
  /// Each tile's first example, and then the number of examples.
  std::vector<int64_t> starts_;
  int64_t stretches_ = 0;

  std::atomic<int64_t> next_stretch_ = 0;
  /// True once some thread has no stretch to run. The kernels of the remaining tiles then share out their work.
  std::atomic<bool> has_idle_thread_ = false;
};

}  // namespace lacuna::detail
