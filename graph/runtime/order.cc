// Measures the nodes and puts them in order.
#include <algorithm>
#include <iterator>

#include "graph/builtin.h"
#include "graph/runtime/plan.h"
#include "graph/runtime/region.h"
#include "graph/sources.h"
#include "graph/system/buffer.h"

namespace lacuna::detail {
namespace {

/// Computes a value only when a result needs it, depth first, which keeps one branch alive at a time. But a node
/// that frees at least as much as it makes runs as soon as it can.
class Orderer {
 public:
  Orderer(const Program& program, const std::vector<Demand>& demands)
      : nodes_(program.nodes()),
        demands_(demands),
        readers_(nodes_.size()),
        unread_(nodes_.size()),
        waiting_(nodes_.size()),
        freed_(nodes_.size()),
        placed_(nodes_.size()) {
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      placed_[id] = !demands[id].runs || nodes_[id].type.kind == Kind::UPDATE;
      for (const NodeId input : nodes_[id].inputs) {
        readers_[input].push_back(id);
        ++unread_[input];
        waiting_[id] += demands[input].runs ? 1 : 0;
      }
    }
    for (const NodeId id : program.fetches) ++unread_[id];
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      if (unread_[id] == 1) count_as_freed(id);
    }
  }

  /// If the root `is_urgent`, no other node comes between those that it needs.
  void demand(NodeId root, bool is_urgent = false) {
    std::vector<std::pair<NodeId, size_t>> path{{root, 0}};
    while (!path.empty()) {
      const NodeId id = path.back().first;
      const size_t next = path.back().second++;
      if (!placed_[id] && next < nodes_[id].inputs.size()) {
        path.emplace_back(nodes_[id].inputs[next], 0);
        continue;
      }
      path.pop_back();
      if (!placed_[id]) place_with_followers(id, is_urgent);
    }
  }

  std::vector<NodeId> order;

 private:
  void place_with_followers(NodeId first, bool is_urgent) {
    std::vector<NodeId> candidates;
    place(first, candidates);
    while (!is_urgent && !candidates.empty()) {
      const NodeId id = candidates.back();
      candidates.pop_back();
      if (!placed_[id] && waiting_[id] == 0 && costs_no_memory(id)) place(id, candidates);
    }
  }

  void place(NodeId id, std::vector<NodeId>& candidates) {
    placed_[id] = true;
    order.push_back(id);
    for (const NodeId reader : readers_[id]) {
      if (--waiting_[reader] == 0) candidates.push_back(reader);
    }
    for (const NodeId input : nodes_[id].inputs) {
      if (--unread_[input] != 1) continue;
      count_as_freed(input);
      candidates.insert(candidates.end(), readers_[input].begin(), readers_[input].end());
    }
  }

  /// For a value that has one reading left.
  void count_as_freed(NodeId id) {
    for (const NodeId reader : readers_[id]) freed_[reader] += demands_[demands_[id].owner].output_bytes();
  }

  bool costs_no_memory(NodeId id) const { return demands_[id].output_bytes() <= freed_[id] + kCacheLine; }

  const Nodes& nodes_;
  const std::vector<Demand>& demands_;
  std::vector<std::vector<NodeId>> readers_;
  /// Readers that are not placed yet, and inputs that are not.
  std::vector<int32_t> unread_;
  std::vector<int32_t> waiting_;
  /// For a node that is not placed yet, the bytes of the inputs that only it has still to read.
  std::vector<int64_t> freed_;
  std::vector<bool> placed_;
};

}  // namespace

std::vector<Demand> measure(const Program& program, const Bindings& capacity) {
  const Nodes& nodes = program.nodes();
  std::vector<Demand> demands(nodes.size());
  std::vector<std::vector<int64_t>> shapes(nodes.size());
  const auto is_ids = [&](NodeId id) { return nodes[id].type.kind == Kind::IDS || nodes[id].type.kind == Kind::BAGS; };
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    const auto* builtin = node.op_as<Builtin>();
    Demand& demand = demands[id];
    shapes[id] = evaluate(node.type.shape, capacity);
    demand.runs = node.op_as<Source>() == nullptr;
    demand.owner = builtin != nullptr && builtin->is_view() ? demands[node.inputs[0]].owner : id;
    if (!demand.runs) continue;

    const int64_t size = element_count(shapes[id]);
    Extents extents{{}, shapes[id]};
    demand.cost = size;
    // Each id stands for a row of the table that the node reads or updates.
    const bool has_table = !node.inputs.empty() && nodes[node.inputs[0]].type.kind == Kind::TABLE;
    const int64_t row_width = has_table ? std::max<int64_t>(shapes[node.inputs[0]][0], kCacheLine / sizeof(float)) : 1;
    for (const NodeId input : node.inputs) {
      extents.inputs.emplace_back(shapes[input]);
      demand.cost += element_count(std::span(shapes[input]).subspan(nodes[input].type.kind == Kind::BAGS ? 1 : 0)) *
                     (is_ids(input) ? row_width : 1);
    }
    if (node.op_as<RegionMemory>() != nullptr || node.op_as<RegionOutput>() != nullptr) demand.cost = 0;
    demand.is_collective = builtin != nullptr && builtin->is_collective();
    if (builtin != nullptr) demand.bytes[SCRATCH] = builtin->scratch_bytes(extents);
    if (demand.owner != id) continue;
    const Kind kind = node.type.kind;
    if (kind == Kind::DENSE || kind == Kind::INDEXED_SLICES) demand.bytes[FLOATS] = size * int64_t{sizeof(float)};
    if (kind == Kind::IDS) demand.bytes[INTS] = size * int64_t{sizeof(int64_t)};
    if (kind == Kind::BAGS) demand.bytes[INTS] = shapes[id][1] * int64_t{sizeof(int64_t)};
    if (kind == Kind::INDEXED_SLICES) demand.bytes[INTS] = shapes[id][0] * int64_t{sizeof(int64_t)};
  }
  return demands;
}

std::vector<NodeId> order_nodes(const Program& program, const std::vector<Demand>& demands) {
  std::vector<NodeId> roots = program.fetches;
  for (const NodeId write : program.writes) {
    const std::vector<NodeId>& inputs = program.nodes()[write].inputs;
    std::ranges::copy_if(inputs, std::back_inserter(roots), [&](NodeId input) { return demands[input].runs; });
  }
  // Shallow results first: the last layer's gradient is ready, and frees its activations, before the first layer's.
  std::ranges::stable_sort(roots, {}, [&](NodeId id) { return program.nodes()[id].depth; });
  Orderer orderer(program, demands);
  // The sooner a collective starts, the more of the other work it can overlap.
  for (NodeId id = 0; id < std::ssize(demands); ++id) {
    if (demands[id].is_collective) orderer.demand(id, true);
  }
  for (const NodeId root : roots) orderer.demand(root);
  return std::move(orderer.order);
}

}  // namespace lacuna::detail
