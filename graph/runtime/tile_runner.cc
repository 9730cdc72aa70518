#include "graph/runtime/tile_runner.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "graph/passes/regions.h"
#include "graph/profile/timeline.h"
#include "graph/system/buffer.h"
#include "graph/system/threads.h"

namespace lacuna::detail {
namespace {

/// Each stretch has partial sums to store and to add. So past this many stretches, those are at most a few bytes for
/// each tile, or a stretch has several tiles.
constexpr int64_t kUsualStretches = 32;
constexpr int64_t kMostStretches = 256;
constexpr int64_t kPartialSumBytesForTile = 16 << 10;
/// Large sums get fewer stretches, so that their partial sums fit in this. But there are always two.
constexpr int64_t kPartialSumBytes = 16 << 20;
constexpr int64_t kFloatsInPiece = 65536;

void add_to(float* __restrict sum, const float* __restrict term, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sum[i] += term[i];
}

/// Adds four terms that are `step` apart, in order. Reading them at once keeps more cache misses under way.
void add_four_to(float* __restrict sum, const float* __restrict terms, int64_t step, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    sum[i] = sum[i] + terms[i] + terms[step + i] + terms[2 * step + i] + terms[3 * step + i];
}

int64_t bytes_of(const Node& node, std::span<const int64_t> lengths) {
  return round_up(element_count(lengths) * (node.type.kind == Kind::IDS ? 8 : 4), kCacheLine);
}

}  // namespace

int64_t TileRunner::tiles_in(int64_t examples) const {
  return std::max({int64_t{1}, ceil_div(examples, region_.examples_in_tile),
                   std::min(kUsualStretches, (examples + region_.least_in_tile / 2) / region_.least_in_tile)});
}

int64_t TileRunner::position_of(const Frame& outer, size_t axis, int64_t example) const {
  return axis == 0 ? example : outer.input(region_.members[region_.axes[axis].bags].input).offsets[example];
}

void TileRunner::cut_by_bytes(const Frame& outer) {
  const int64_t in_tile = ceil_div(bytes_, most_tiles_);
  starts_.assign(1, 0);
  for (int64_t example = 1, tile = 0; example < counts_[0]; ++example) {
    int64_t before = 0;
    for (size_t axis = 0; axis < counts_.size(); ++axis)
      before += region_.axes[axis].bytes * position_of(outer, axis, example);
    if (before < (tile + 1) * in_tile) continue;
    starts_.push_back(example);
    tile = before / in_tile;
  }
  starts_.push_back(counts_[0]);
}

void TileRunner::resize(const Bindings& bindings) {
  counts_.clear();
  bytes_ = typical_bytes_ = 0;
  for (const Region::Axis& axis : region_.axes) {
    bytes_ += axis.bytes * counts_.emplace_back(bound_value(axis.symbol, bindings));
    typical_bytes_ += axis.bytes * (axis.bags < 0 ? 1 : kTypicalLength);
  }
  const int64_t examples = counts_[0];
  most_tiles_ = tiles_in(ceil_div(bytes_, typical_bytes_));
  starts_.clear();
  for (int64_t tile = 0; counts_.size() == 1 && tile <= most_tiles_; ++tile)
    starts_.push_back(examples / most_tiles_ * tile + std::min(tile, examples % most_tiles_));
  lengths_.resize(region_.shapes.size());
  rows_for_each_.resize(region_.shapes.size());
  for (size_t shape = 0; shape < lengths_.size(); ++shape) {
    const Region::Member& member = region_.members[region_.shapes[shape]];
    lengths_[shape] = evaluate(member.node->type.shape, bindings);
    if (member.is_cut()) rows_for_each_[shape] = lengths_[shape][0] / std::max<int64_t>(1, counts_[member.axis]);
  }
  for (Lane& lane : lanes_) lane.shaped_for.clear();
  partial_offsets_.resize(region_.members.size());
  sums_.clear();
  sum_bytes_ = 0;
  for (const int32_t index : region_.order) {
    const Region::Member& member = region_.members[index];
    if (member.use != Region::Member::Use::SUM) continue;
    sums_.push_back(index);
    partial_offsets_[index] = sum_bytes_;
    sum_bytes_ += bytes_of(*member.node, lengths_[member.shape]);
  }
  const int64_t wanted =
      std::clamp(kPartialSumBytesForTile * most_tiles_ / (sum_bytes_ + 1), kUsualStretches, kMostStretches);
  most_stretches_ = std::min({most_tiles_, wanted, std::max<int64_t>(2, kPartialSumBytes / (sum_bytes_ + 1))});
}

int64_t TileRunner::plan(const Bindings& capacity, int threads) {
  resize(capacity);
  lanes_.clear();
  // Below the capacity the sums may be smaller, and so have more stretches.
  const int64_t most_stretches = std::min(most_tiles_, kMostStretches);
  while (std::ssize(lanes_) < std::min<int64_t>(threads, most_stretches)) add_lane();
  Lane& largest = lanes_[0];
  // A tile that is cut by bytes ends with the example that takes it past its share.
  for (size_t index = 0; index < counts_.size(); ++index) {
    const Region::Axis& axis = region_.axes[index];
    const int64_t last_example = axis.bags < 0 ? 0 : bound_value(axis.longest(), capacity);
    largest.counts[index] =
        std::min(counts_[index], ceil_div(region_.examples_in_tile * typical_bytes_, axis.bytes) + last_example);
  }
  set_shapes(largest);
  std::vector<int64_t> blocks(region_.blocks + 1);
  for (const int32_t index : region_.order) {
    const Region::Member& member = region_.members[index];
    Extents extents{.inputs = {}, .output = largest.slots[index].shape};
    for (const int32_t operand : member.operands) extents.inputs.push_back(largest.slots[operand].shape);
    blocks.back() =
        std::max(blocks.back(), round_up(member.node->op_as<Builtin>()->scratch_bytes(extents), kCacheLine));
    if (member.block >= 0)
      blocks[member.block] = std::max(blocks[member.block], bytes_of(*member.node, extents.output));
  }
  block_offsets_.resize(blocks.size());
  std::exclusive_scan(blocks.begin(), blocks.end(), block_offsets_.begin(), int64_t{0});
  lane_bytes_ = block_offsets_.back() + blocks.back();
  return lane_bytes_ * std::ssize(lanes_) +
         std::min((most_stretches - 1) * sum_bytes_, std::max(kPartialSumBytes, sum_bytes_));
}

void TileRunner::add_lane() {
  Lane& lane = lanes_.emplace_back();
  for (const Region::Member& member : region_.members) lane.slots.push_back({.node = member.node});
  for (const int32_t index : region_.order) {
    for (const int32_t operand : region_.members[index].operands) lane.inputs.push_back(&lane.slots[operand]);
  }
  std::span<const Slot* const> inputs = lane.inputs;
  for (const int32_t index : region_.order) {
    const Region::Member& member = region_.members[index];
    lane.frames.push_back({.id = member.id,
                           .inputs = inputs.first(member.operands.size()),
                           .output = &lane.slots[index],
                           .is_view = member.node->op_as<Builtin>()->is_view()});
    inputs = inputs.subspan(member.operands.size());
  }
  lane.offsets.resize(region_.members.size());
  lane.firsts.resize(region_.axes.size());
  lane.counts.resize(region_.axes.size());
}

void TileRunner::attach(Lane& lane, const Frame& outer, int64_t index) const {
  std::byte* const memory = outer.scratch + index * lane_bytes_;
  if (std::exchange(lane.memory, memory) != memory || lane.frames[0].environment == nullptr) {
    for (size_t i = 0; i < lane.frames.size(); ++i) {
      Frame& frame = lane.frames[i];
      frame.scratch = memory + block_offsets_.back();
      frame.environment = outer.environment;
      const int32_t block = region_.members[region_.order[i]].block;
      if (block < 0) continue;
      frame.output->floats = reinterpret_cast<float*>(memory + block_offsets_[block]);
      frame.output->ints = reinterpret_cast<int64_t*>(memory + block_offsets_[block]);
    }
  }
  for (size_t i = 0; i < region_.members.size(); ++i) {
    if (region_.members[i].use == Region::Member::Use::WHOLE_INPUT)
      lane.slots[i] = outer.input(region_.members[i].input);
  }
}

void TileRunner::set_shapes(Lane& lane) const {
  if (lane.shaped_for == lane.counts) return;
  lane.shaped_for = lane.counts;
  lane.lengths = lengths_;
  for (size_t i = 0; i < region_.members.size(); ++i) {
    const Region::Member& member = region_.members[i];
    Slot& slot = lane.slots[i];
    if (member.is_cut()) lane.lengths[member.shape][0] = rows_for_each_[member.shape] * lane.counts[member.axis];
    if (member.node->type.kind != Kind::TABLE) slot.set_shape(lane.lengths[member.shape]);
  }
}

void TileRunner::point_at_tile(Lane& lane, const Frame& outer) const {
  const int64_t first = lane.firsts[0];
  for (size_t i = 0; i < region_.members.size(); ++i) {
    const Region::Member& member = region_.members[i];
    Slot& slot = lane.slots[i];
    slot.rows_before = member.is_cut() ? lane.firsts[member.axis] * rows_for_each_[member.shape] : 0;
    if (member.input < 0 || !member.is_cut()) continue;
    const Slot& whole = outer.input(member.input);
    const Type& type = member.node->type;
    int64_t start = 0;
    if (type.kind == Kind::BAGS) {
      start = whole.offsets[first];
      lane.offsets[i].assign(whole.offsets + first, whole.offsets + first + lane.counts[0] + 1);
      for (int64_t& offset : lane.offsets[i]) offset -= start;
      slot.offsets = lane.offsets[i].data();
      lane.lengths[member.shape][1] = lane.offsets[i].back();
    } else if (slot.rows_before > 0) {
      start = slot.rows_before * (whole.steps ? (*whole.steps)[0] : whole.size / whole.shape[0]);
    }
    slot.steps = whole.steps;
    if (type.kind != Kind::DENSE) slot.ints = whole.ints + start;
    if (type.kind == Kind::DENSE || type.weighted) slot.floats = whole.floats + start;
  }
}

float* TileRunner::partial_sum(const Frame& outer, int32_t member, int64_t stretch) const {
  if (stretch == 0) return outer.input(region_.members[member].input).floats;
  std::byte* const partial_sums = outer.scratch + lane_bytes_ * std::ssize(lanes_);
  return reinterpret_cast<float*>(partial_sums + (stretch - 1) * sum_bytes_ + partial_offsets_[member]);
}

void TileRunner::run_stretch(Lane& lane, const Frame& outer) const {
  const TimedStep* const timed = outer.environment->timed;
  const int64_t stretch = lane.stretch;
  const int64_t tiles = std::ssize(starts_) - 1, first_tile = tiles * stretch / stretches_;
  for (int64_t tile = first_tile; tile < tiles * (stretch + 1) / stretches_; ++tile) {
    for (size_t axis = 0; axis < counts_.size(); ++axis) {
      lane.firsts[axis] = position_of(outer, axis, starts_[tile]);
      lane.counts[axis] = position_of(outer, axis, starts_[tile + 1]) - lane.firsts[axis];
    }
    set_shapes(lane);
    point_at_tile(lane, outer);
    int64_t clock = timed != nullptr ? timed->now() : 0;
    for (size_t i = 0; i < lane.frames.size(); ++i) {
      const int32_t index = region_.order[i];
      const Region::Member& member = region_.members[index];
      Frame& frame = lane.frames[i];
      frame.sharing = has_idle_thread_.load(std::memory_order_relaxed) ? Sharing::FROM_TILE : Sharing::NONE;
      float* const sum = member.use == Region::Member::Use::SUM ? partial_sum(outer, index, stretch) : nullptr;
      if (sum != nullptr)
        frame.output->floats =
            tile == first_tile ? sum : reinterpret_cast<float*>(lane.memory + block_offsets_[member.block]);
      run_kernel(frame);
      if (sum != nullptr && tile != first_tile) {
        Kernel(frame).parallel_for(frame.output->size, kFloatsInPiece, [&](int64_t begin, int64_t end) {
          add_to(sum + begin, frame.output->floats + begin, end - begin);
        });
      }
      if (timed == nullptr) continue;
      const int64_t before = std::exchange(clock, timed->now());
      lane.nanoseconds[i] += clock - before;
    }
  }
}

void TileRunner::run_lane(const Frame& outer, int64_t index, const Piece& run) {
  Lane& lane = lanes_[index];
  const TimedStep* const timed = outer.environment->timed;
  int64_t clock = timed != nullptr ? timed->now() : 0;
  if (timed != nullptr) lane.nanoseconds.assign(lane.frames.size(), 0);
  bool has_run = false, has_first_stretch = false;
  for (int64_t stretch = next_stretch_++; stretch < stretches_; stretch = next_stretch_++) {
    if (!std::exchange(has_run, true)) attach(lane, outer, index);
    has_first_stretch = has_first_stretch || stretch == 0;
    lane.stretch = stretch;
    try {
      run(index);
    } catch (...) {
      // All the earlier stretches have been taken, so the first failure is among those that are noted.
      lane.failure = std::current_exception();
      next_stretch_ = stretches_;
    }
  }
  has_idle_thread_.store(true, std::memory_order_relaxed);
  // An interval for each node in each tile would be too many, so a node gets one interval for all this lane's tiles.
  for (size_t i = 0; timed != nullptr && has_run && i < lane.frames.size(); clock += lane.nanoseconds[i++])
    timed->add_node(lane.frames[i].id, clock, clock + lane.nanoseconds[i], !has_first_stretch);
}

void TileRunner::add_partial_sums(const Kernel& kernel) const {
  const Frame& outer = frame_of(kernel);
  const auto first_float = [&](int32_t member) { return partial_offsets_[member] / int64_t{sizeof(float)}; };
  // One loop covers all the sums, as they lie side by side in a stretch's memory.
  const int64_t grain = round_up(outer.finer(kFloatsInPiece) / stretches_, kCacheLine);
  kernel.parallel_for(sum_bytes_ / int64_t{sizeof(float)}, grain, [&](int64_t begin, int64_t end) {
    for (auto sum = std::ranges::upper_bound(sums_, begin, {}, first_float) - 1;
         sum != sums_.end() && first_float(*sum) < end; ++sum) {
      const int64_t from = std::max<int64_t>(0, begin - first_float(*sum));
      const int64_t to = std::min(end - first_float(*sum), outer.input(region_.members[*sum].input).size);
      const auto part = [&](int64_t stretch) { return partial_sum(outer, *sum, stretch) + from; };
      int64_t stretch = from < to ? 1 : stretches_;
      for (; stretch + 4 <= stretches_; stretch += 4)
        add_four_to(part(0), part(stretch), sum_bytes_ / int64_t{sizeof(float)}, to - from);
      for (; stretch < stretches_; ++stretch) add_to(part(0), part(stretch), to - from);
    }
  });
}

void TileRunner::run(const Kernel& kernel) {
  const Frame& outer = frame_of(kernel);
  if (counts_.size() > 1) cut_by_bytes(outer);
  stretches_ = std::min(most_stretches_, std::ssize(starts_) - 1);
  const int64_t lanes = std::min({std::ssize(lanes_), stretches_, int64_t{outer.threads()}});
  next_stretch_.store(0, std::memory_order_relaxed);
  has_idle_thread_.store(lanes < outer.threads(), std::memory_order_relaxed);
  const auto next_stretch = [&](int64_t lane) { run_stretch(lanes_[lane], outer); };
  as_parallel_pieces(std::cref(next_stretch), [&](const Piece& run) {
    kernel.parallel_for(lanes, 1, [&](int64_t lane, int64_t /*end*/) { run_lane(outer, lane, run); });
  });

  std::exception_ptr failure;
  int64_t failed_stretch = stretches_;
  for (Lane& lane : lanes_) {
    const std::exception_ptr own = std::exchange(lane.failure, nullptr);
    if (!own || lane.stretch > failed_stretch) continue;
    failure = own;
    failed_stretch = lane.stretch;
  }
  if (failure) std::rethrow_exception(failure);
  if (stretches_ > 1) add_partial_sums(kernel);
}

}  // namespace lacuna::detail
