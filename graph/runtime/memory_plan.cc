// Gives each value a block of memory, going through the nodes in order.
#include <algorithm>
#include <bit>
#include <bitset>
#include <deque>
#include <utility>

#include "graph/builtin.h"
#include "graph/runtime/plan.h"
#include "graph/system/buffer.h"

namespace lacuna::detail {
namespace {

/// Each node remembers which of this many nodes before it are its ancestors. That keeps planning linear; an older
/// ancestor is merely waited for a second time.
constexpr size_t kAncestorWindow = 256;

/// Taking a block from an unrelated node makes the two run one after the other. So that small branches stay parallel,
/// up to this much memory of each size is left idle first. Large nodes fill the cores on their own.
constexpr int64_t kIdleBytes = 1 << 20;
constexpr int64_t kMostIdleBlocks = 32;

constexpr int32_t kNoBlock = -1;

class Planner {
 public:
  Planner(const Program& program, const std::vector<Demand>& demands, bool reuse)
      : nodes_(program.nodes()), demands_(demands), reuse_(reuse), states_(nodes_.size()) {
    plan_.waits_for.resize(nodes_.size());
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      // What is sent stays for good: taking its memory would mean waiting for the other ranks.
      for (const NodeId input : nodes_[id].inputs) owner_state(input).unread += demands[id].is_collective ? 2 : 1;
    }
    // Fetches are read after all the nodes have run. So are gradients, whose writes are never placed.
    for (const NodeId id : program.fetches) ++owner_state(id).unread;
  }

  void place(NodeId id) {
    NodeState& state = states_[id];
    state.position = next_position_++;
    for (const NodeId input : nodes_[id].inputs) {
      if (demands_[input].runs) wait_for(id, input);
    }
    if (reuse_) overwrite_an_input(id);
    for (const Part part : {FLOATS, INTS, SCRATCH}) {
      const int64_t bytes = round_up(demands_[id].bytes[part], kCacheLine);
      if (bytes == 0) continue;
      if (state.blocks[part] == kNoBlock)
        state.blocks[part] = take_block(id, bytes, part != FLOATS && plan_.waits_for[id].empty());
      blocks_[state.blocks[part]].bytes = std::max(blocks_[state.blocks[part]].bytes, bytes);
    }
    release(state.blocks[SCRATCH], {id});
    for (const NodeId input : nodes_[id].inputs) {
      NodeState& owner = owner_state(input);
      owner.readers.push_back(id);
      if (--owner.unread > 0 || owner.overwritten) continue;
      release(owner.blocks[FLOATS], owner.readers);
      release(owner.blocks[INTS], owner.readers);
    }
  }

  MemoryPlan finish() && {
    std::vector<int64_t> starts;
    for (const Block& block : blocks_) starts.push_back(std::exchange(plan_.bytes, plan_.bytes + block.bytes));
    for (const NodeState& state : states_) {
      auto& offsets = plan_.offsets.emplace_back();
      std::ranges::transform(state.blocks, offsets.begin(), [&](int32_t b) { return b == kNoBlock ? 0 : starts[b]; });
    }
    return std::move(plan_);
  }

 private:
  struct Block {
    int64_t bytes = 0;
    std::vector<NodeId> last_users{};
  };

  struct NodeState {
    int64_t position = 0;
    /// Bit i: the node i + 1 places earlier is an ancestor.
    std::bitset<kAncestorWindow> ancestors;
    std::array<int32_t, PART_COUNT> blocks{kNoBlock, kNoBlock, kNoBlock};
    /// Of this node's memory, through views too.
    std::vector<NodeId> readers;
    int32_t unread = 0;
    bool overwritten = false;
  };

  NodeState& owner_state(NodeId id) { return states_[demands_[id].owner]; }
  size_t distance(NodeId later, NodeId earlier) const { return states_[later].position - states_[earlier].position; }

  bool is_ancestor(NodeId id, NodeId earlier) const {
    const size_t back = distance(id, earlier);
    return back <= kAncestorWindow && states_[id].ancestors[back - 1];
  }

  bool all_ancestors(NodeId id, const std::vector<NodeId>& earlier) const {
    return std::ranges::all_of(earlier, [&](NodeId other) { return is_ancestor(id, other); });
  }

  void wait_for(NodeId id, NodeId earlier) {
    if (is_ancestor(id, earlier)) return;
    plan_.waits_for[id].push_back(earlier);
    const size_t back = distance(id, earlier);
    if (back > kAncestorWindow) return;
    states_[id].ancestors |= states_[earlier].ancestors << back;
    states_[id].ancestors.set(back - 1);
  }

  void overwrite_an_input(NodeId id) {
    const Node& node = nodes_[id];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const NodeId input = node.inputs[i];
      NodeState& owner = owner_state(input);
      if (!demands_[demands_[input].owner].runs || owner.unread != 1) continue;
      const Overwrite policy = overwrite_policy(node, i, nodes_[input]);
      if (policy == Overwrite::NEVER || (policy == Overwrite::IF_FREE && !all_ancestors(id, owner.readers))) continue;
      for (const NodeId reader : owner.readers) wait_for(id, reader);
      states_[id].blocks[FLOATS] = owner.blocks[FLOATS];
      states_[id].blocks[INTS] = owner.blocks[INTS];
      owner.overwritten = true;
      return;
    }
  }

  /// Blocks within a factor of two of each other serve for one another, growing as need be.
  std::deque<int32_t>& idle_blocks(int64_t bytes) { return idle_[std::bit_width(static_cast<uint64_t>(bytes - 1))]; }

  /// Work on the fed ids, such as grouping them, `starts_early` and runs beside the forward pass.
  int32_t take_block(NodeId id, int64_t bytes, bool starts_early) {
    std::deque<int32_t>& idle = idle_blocks(bytes);
    // The most recently freed are the likeliest to be in cache, and to have been freed by an ancestor.
    for (int64_t i = std::ssize(idle) - 1; i >= std::max<int64_t>(0, std::ssize(idle) - kMostIdleBlocks); --i) {
      const int32_t block = idle[i];
      if (std::ssize(blocks_[block].last_users) > kMostIdleBlocks || !all_ancestors(id, blocks_[block].last_users))
        continue;
      idle.erase(idle.begin() + i);
      return block;
    }
    if (std::ssize(idle) > std::min(kMostIdleBlocks, kIdleBytes / bytes + (starts_early ? 4 : 0))) {
      const int32_t block = idle.front();
      idle.pop_front();
      for (const NodeId user : blocks_[block].last_users) wait_for(id, user);
      return block;
    }
    blocks_.emplace_back();
    return static_cast<int32_t>(blocks_.size() - 1);
  }

  void release(int32_t block, const std::vector<NodeId>& last_users) {
    if (!reuse_ || block == kNoBlock) return;
    blocks_[block].last_users = last_users;
    idle_blocks(blocks_[block].bytes).push_back(block);
  }

  const Nodes& nodes_;
  const std::vector<Demand>& demands_;
  bool reuse_;
  std::vector<NodeState> states_;
  std::vector<Block> blocks_;
  std::array<std::deque<int32_t>, 64> idle_;
  int64_t next_position_ = 0;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(const Program& program, const std::vector<Demand>& demands, const std::vector<NodeId>& order,
                       bool reuse) {
  Planner planner(program, demands, reuse);
  for (const NodeId id : order) planner.place(id);
  return std::move(planner).finish();
}

}  // namespace lacuna::detail
