#include "graph/passes/regions.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>
#include <unordered_map>

#include "graph/dim_algebra.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

constexpr double kTypicalBatch = 1024;

/// What the values of one tile may take. Most cores have a second-level cache of this size or twice this size.
constexpr double kTileBytes = 512 << 10;
/// A kernel's fixed costs are small beside its work on a value of this size.
constexpr double kWorthwhileValueBytes = 16 << 10;
/// An id stands for a cache miss, even if its row is only added to a sum.
constexpr double kBytesForIdByte = 4;
/// Larger tiles would leave too few for the threads.
constexpr double kMostExamplesInTile = 128;

class RegionFinder {
 public:
  explicit RegionFinder(const Program& program) : program_(program), nodes_(program.nodes()), states_(nodes_.size()) {
    // A ragged axis can be cut only in a step that is fed its bags.
    const RaggedAxes axes(program);
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      const auto has_bags = [&](NodeId value) { return axes.bags_of(nodes_[value], nodes_[id].subset) != kNoNode; };
      if (has_bags(id) && std::ranges::all_of(nodes_[id].inputs, has_bags))
        states_[id].rule = tile_rule_of(nodes_, nodes_[id]);
    }
  }

  Program run() {
    put_after_inputs();
    put_beside_readers();
    // The nodes that only lead to a fetch have not moved, although their inputs may have.
    put_after_inputs();
    put_beside_larger_inputs();
    const std::vector<bool> live = live_nodes(program_);
    std::vector<NodeId> order;
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      if (live[id]) order.push_back(id);
    }
    const auto key = [this](NodeId id) {
      const NodeState& state = states_[id];
      return std::tuple(state.stage, state.exchanges, state.rule ? 1 + nodes_[id].subset : 0);
    };
    std::ranges::stable_sort(order, {}, key);
    for (auto begin = order.begin(); begin != order.end();) {
      const auto end = std::find_if(begin, order.end(), [&](NodeId id) { return key(id) != key(*begin); });
      if (states_[*begin].rule) make_region({begin, end});
      begin = end;
    }
    return copy_in(order);
  }

 private:
  struct NodeState {
    std::optional<TileRule> rule;
    /// A node that needs another's value for the whole batch is in a later stage than that node.
    int32_t stage = 0;
    /// The most collectives on any path to the node. Nodes that differ in it are kept in different regions, so that the
    /// earlier ones can overlap the collective.
    int32_t exchanges = 0;
    Node::Region region{};
  };

  /// True if the node can start on a tile as soon as this input is ready for that tile.
  bool follows_by_tile(NodeId id, size_t input) const {
    const std::optional<TileRule>& maker = states_[nodes_[id].inputs[input]].rule;
    return maker && !maker->sums && states_[id].rule && states_[id].rule->cuts[input];
  }

  int32_t earliest_stage(NodeId id) const {
    int32_t stage = 0;
    for (size_t i = 0; i < nodes_[id].inputs.size(); ++i) {
      const NodeState& input = states_[nodes_[id].inputs[i]];
      stage = std::max(stage, input.stage + (input.rule && !follows_by_tile(id, i) ? 1 : 0));
    }
    return stage;
  }

  void put_after_inputs() {
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      NodeState& state = states_[id];
      state.stage = std::max(state.stage, earliest_stage(id));
      for (const NodeId input : nodes_[id].inputs) {
        const auto* builtin = nodes_[input].op_as<Builtin>();
        state.exchanges = std::max(state.exchanges,
                                   states_[input].exchanges + (builtin != nullptr && builtin->is_collective() ? 1 : 0));
      }
    }
  }

  /// Moves a node to the stage of its first reader, so that its value need not be stored. For example, the backward
  /// pass of a weighted loss must wait for the sum of the weights, and the forward pass then joins it. In training, a
  /// node that only leads to a fetch holds no other node back.
  void put_beside_readers() {
    constexpr int32_t kUnread = std::numeric_limits<int32_t>::max();
    std::vector<int32_t> latest(nodes_.size(), kUnread);
    for (const NodeId id : program_.writes.empty() ? program_.fetches : program_.writes) latest[id] = states_[id].stage;
    for (NodeId id = nodes_.size() - 1; id >= 0; --id) {
      if (latest[id] == kUnread) continue;
      states_[id].stage = latest[id];
      for (size_t i = 0; i < nodes_[id].inputs.size(); ++i) {
        const NodeId input = nodes_[id].inputs[i];
        latest[input] = std::min(latest[input], states_[follows_by_tile(id, i) ? id : input].stage);
      }
    }
  }

  /// Moves a node back to the stage of its inputs, if its value is no larger than what would be stored for it to read.
  /// For example, the gradient of a score matrix is reduced at once to the gradients of its two factors.
  void put_beside_larger_inputs() {
    std::vector<std::vector<NodeId>> readers(nodes_.size());
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      for (const NodeId input : nodes_[id].inputs) readers[input].push_back(id);
    }
    // For each value, its bytes divided by the number of its readers in later stages.
    std::vector<double> bytes_for_each_reader(nodes_.size());
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      if (!states_[id].rule) continue;
      const std::vector<NodeId>& inputs = nodes_[id].inputs;
      const int32_t earliest = earliest_stage(id);
      double saved = 0;
      for (size_t i = 0; i < inputs.size(); ++i)
        saved += follows_by_tile(id, i) && states_[inputs[i]].stage == earliest ? bytes_for_each_reader[inputs[i]] : 0;
      const double bytes = typical_bytes(nodes_[id].type);
      if (bytes <= saved) states_[id].stage = earliest;
      const auto is_later = [&](NodeId reader) { return states_[reader].stage > states_[id].stage; };
      bytes_for_each_reader[id] =
          bytes / std::max(1.0, static_cast<double>(std::ranges::count_if(readers[id], is_later)));
    }
  }

  /// The most bytes of one example's values that are needed at the same time.
  double live_bytes(std::span<const NodeId> members) const {
    std::unordered_map<NodeId, bool> is_needed;
    for (const NodeId id : members) is_needed[id] = false;
    double bytes = 0, most = 1;
    for (size_t i = members.size(); i-- > 0;) {
      const NodeId id = members[i];
      if (memory_owner(nodes_, id) != id) continue;
      const double own = states_[id].rule->sums ? 0 : example_bytes(nodes_[id].type);
      if (!is_needed[id]) bytes += own;
      for (const NodeId input : nodes_[id].inputs) {
        const auto owner = is_needed.find(memory_owner(nodes_, input));
        if (owner != is_needed.end() && !std::exchange(owner->second, true))
          bytes += example_bytes(nodes_[owner->first].type);
      }
      most = std::max(most, bytes);
      bytes -= own;
    }
    return most;
  }

  /// True for a sum over the examples of an input such as [batch, batch].
  bool sums_a_square(NodeId id) const {
    for (size_t i = 0; states_[id].rule->sums && i < nodes_[id].inputs.size(); ++i) {
      const Shape& shape = nodes_[nodes_[id].inputs[i]].type.shape;
      if (states_[id].rule->cuts[i] && depends_on_batch(Shape(shape.begin() + 1, shape.end()))) return true;
    }
    return false;
  }

  /// As many examples as fit the cache. But every tile reads all the weights, calls every kernel and adds its terms, so
  /// a tile is made larger if that would cost more than the cache saves.
  Node::Region tile_sizes(std::span<const NodeId> members) const {
    double weights = 0, terms = 0, values = 1, kernels = 0;
    for (const NodeId id : members) {
      if (sums_a_square(id)) terms += typical_bytes(nodes_[id].type);
      if (states_[id].rule->sums || memory_owner(nodes_, id) != id) continue;
      values += example_bytes(nodes_[id].type);
      ++kernels;
      for (size_t i = 0; i < nodes_[id].inputs.size(); ++i) {
        const Type& input = nodes_[nodes_[id].inputs[i]].type;
        // A product's later inputs are a bias and a packed copy of the weights, which are counted already.
        const bool is_copy = input.shape.size() == 1 && i >= 2;
        weights += states_[id].rule->cuts[i] || is_copy ? 0 : typical_bytes(input);
        if (states_[id].rule->cuts[i] && input.kind != Kind::DENSE) values += kBytesForIdByte * example_bytes(input);
      }
    }
    const double live = live_bytes(members);
    const double fit_the_cache = kTileBytes / live;
    const double pay_for_the_weights = 2 * weights / live;
    const double pay_for_the_terms = 2 * terms / live;
    const double pay_for_the_calls = kWorthwhileValueBytes * kernels / values;
    const double least = std::max({pay_for_the_weights, pay_for_the_terms, pay_for_the_calls});
    const auto rounded = [](double examples) {
      return static_cast<int32_t>(std::clamp(std::exp2(std::round(std::log2(examples))), 1.0, kMostExamplesInTile));
    };
    return {.examples_in_tile = rounded(std::max(fit_the_cache, least)), .least_in_tile = rounded(least)};
  }

  /// A tile's term of a sum is stored and added later. That does not pay if the term is larger than the tile's part of
  /// the inputs, as with the gradient of a wide layer's weights. But it always pays to avoid storing an input such as
  /// [batch, batch].
  bool is_worth_tiling(NodeId id, double examples) const {
    if (!states_[id].rule->sums || sums_a_square(id)) return true;
    double read = 0;
    for (size_t i = 0; i < nodes_[id].inputs.size(); ++i)
      read += states_[id].rule->cuts[i] ? examples * example_bytes(nodes_[nodes_[id].inputs[i]].type) : 0;
    return typical_bytes(nodes_[id].type) <= read;
  }

  /// The candidates that stay outside the region are moved after it.
  void make_region(std::span<NodeId> candidates) {
    Node::Region region = tile_sizes(candidates);
    const auto outside = std::stable_partition(candidates.begin(), candidates.end(),
                                               [&](NodeId id) { return is_worth_tiling(id, region.examples_in_tile); });
    const std::span<const NodeId> members(candidates.begin(), outside);
    if (std::ranges::count_if(members, [&](NodeId id) { return memory_owner(nodes_, id) == id; }) < 2) return;
    region.number = ++regions_;
    for (const NodeId id : members) states_[id].region = region;
  }

  Program copy_in(const std::vector<NodeId>& order) const {
    Program result{.training = program_.training};
    std::vector<NodeId> renamed(nodes_.size(), kNoNode);
    for (const NodeId id : order) {
      Node node = nodes_[id];
      node.region = states_[id].region;
      for (NodeId& input : node.inputs) input = renamed[input];
      renamed[id] = keep(result.graph, std::move(node));
    }
    for (const NodeId id : program_.fetches) result.fetches.push_back(renamed[id]);
    for (const NodeId id : program_.writes) result.writes.push_back(renamed[id]);
    verify(result, "find_regions");
    return result;
  }

  const Program& program_;
  const Nodes& nodes_;
  std::vector<NodeState> states_;
  int32_t regions_ = 0;
};

}  // namespace

std::optional<TileRule> tile_rule_of(const Nodes& nodes, const Node& node) {
  const auto* builtin = node.op_as<Builtin>();
  if (builtin == nullptr) return std::nullopt;
  Inference inference(nodes, node);
  std::optional<TileRule> rule = builtin->tile_rule(inference, node.type);
  if (!rule) return std::nullopt;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Type& input = nodes[node.inputs[i]].type;
    if (input.kind == Kind::INDEXED_SLICES || (rule->cuts[i] && !symbol_to_cut(input))) return std::nullopt;
  }
  const bool fits = rule->sums ? node.type.kind == Kind::DENSE && std::ranges::count(rule->cuts, true) > 0
                               : node.type.kind != Kind::BAGS && symbol_to_cut(node.type).has_value();
  return fits ? rule : std::nullopt;
}

double typical_bytes(const Type& type) {
  double bytes = type.kind == Kind::IDS ? sizeof(int64_t) : sizeof(float);
  for (const Dim& dim : std::span(type.shape).subspan(type.kind == Kind::BAGS ? 1 : 0)) {
    double length = dim.is_constant() ? static_cast<double>(dim.value()) : 0;
    if (!dim.is_constant()) {
      for (const auto& [symbols, coefficient] : DimAlgebra::terms(dim).terms) {
        auto term = static_cast<double>(coefficient);
        for (const std::string& symbol : symbols)
          term *= (counts_by_example(symbol) ? kTypicalBatch : 1) * (symbol == kBatch ? 1 : double{kTypicalLength});
        length += term;
      }
    }
    bytes *= length;
  }
  return bytes;
}

double example_bytes(const Type& type) { return typical_bytes(type) / kTypicalBatch; }

RaggedAxes::RaggedAxes(const Program& program) {
  const std::vector<bool> live = live_nodes(program);
  for (NodeId id = 0; id < program.nodes().size(); ++id) {
    const Node& node = program.nodes()[id];
    if (live[id] && node.type.kind == Kind::BAGS && node.op_as<Placeholder>() != nullptr)
      bags_[{node.subset, to_string(node.type.shape[1])}] = id;
  }
}

std::optional<NodeId> RaggedAxes::bags_of(const Node& value, int32_t subset) const {
  const std::optional<std::string> symbol = symbol_to_cut(value.type);
  if (!symbol || !is_ragged(*symbol)) return std::nullopt;
  const auto found = bags_.find({subset, *symbol});
  return found != bags_.end() ? found->second : kNoNode;
}

Program find_regions(const Program& program) { return RegionFinder(program).run(); }

}  // namespace lacuna::detail
