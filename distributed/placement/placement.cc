#include "distributed/placement/placement.h"

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "distributed/placement/conversions.h"
#include "graph/dim_algebra.h"
#include "graph/marker.h"
#include "graph/passes/regions.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

/// How what a rank holds stands to the value in one process.
enum class Placement {
  /// All of it, the same on every rank.
  WHOLE,
  /// The part of the first axis that is for its own examples, and all of every other axis.
  OWN_EXAMPLES,
  /// A term: the value is the sum over the ranks.
  TERM
};

bool is_tensor(const Type& type) { return type.kind == Kind::DENSE || type.kind == Kind::IDS; }

class Placer {
 public:
  Placer(const Nodes& written, const StrategyTraits& traits) : written_(written), traits_(traits) {}

  /// Every rank has a share of one batch.
  NodeId place_in_global_batch(const Graph& graph, Node node) {
    const auto* builtin = node.op_as<Builtin>();
    if (node.op_as<Source>() != nullptr) {
      const bool is_own = symbol_to_cut(node.type).has_value();
      if (is_tensor(node.type) && held_shape(node.type.shape, is_own) != node.type.shape) refuse(node);
      return add(graph, node, is_own ? Placement::OWN_EXAMPLES : Placement::WHOLE);
    }
    const Node& written = written_[written_.named(node.name)];
    const std::optional<TileRule> rule = share_rule(written);
    const bool gathers = !rule && count(node, Placement::OWN_EXAMPLES) > 0;
    if (gathers && builtin == nullptr) refuse(node);
    // Terms stay terms through sums and rearrangements, so that a gradient with many parts crosses ranks once.
    const bool stays_term =
        !rule && !gathers && count(node, Placement::TERM) > 0 && builtin != nullptr && builtin->is_additive();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      NodeId& input = node.inputs[i];
      const bool is_cut = rule && rule->cuts[i];
      if (!is_cut && placements_.at(input) == Placement::OWN_EXAMPLES && !is_tensor(Access::nodes(graph)[input].type))
        refuse(node);
      input = is_cut       ? own_rows(graph, input, written_[written.inputs[i]].type.shape[0])
              : stays_term ? as_term(graph, input)
                           : whole(graph, input);
    }
    const bool is_own = rule && !rule->sums;
    if (builtin != nullptr && is_tensor(node.type)) {
      const Shape shape = held_shape(node.type.shape, is_own);
      if (const auto resized = shape != node.type.shape ? builtin->resized(shape) : nullptr) node.op = resized;
    }
    return add(graph, node, is_own ? Placement::OWN_EXAMPLES : rule || stays_term ? Placement::TERM : Placement::WHOLE);
  }

  /// Every rank has a batch of its own, and only marked gradients cross ranks.
  NodeId place_in_own_batch(const Graph& graph, const Node& node) {
    const auto* builtin = node.op_as<Builtin>();
    const bool reads_lengths = (is_tensor(node.type) && !is_constant(node.type.shape)) ||
                               (builtin != nullptr && !is_constant(builtin->dims_read()));
    if (node.op_as<Placeholder>() == nullptr && !reads_lengths && count(node, Placement::OWN_EXAMPLES) == 0) {
      return add(graph, node, Placement::WHOLE);
    }
    if (node.op_as<GradientMarker>() != nullptr) return exchanged(graph, node.inputs[0], sum_kind(node.type));
    if (node.type.kind == Kind::UPDATE) {
      throw Error(located(node, fmt::format("the gradient of \"{}\" would differ between ranks; with {} "
                                            "it must come from compute_gradients, and depend on no feed after that",
                                            Access::nodes(graph)[node.inputs[0]].name, traits_.per_rank_option)));
    }
    return add(graph, node, Placement::OWN_EXAMPLES);
  }

  /// `written` is the fetch's type in the user's graph.
  NodeId fetched(const Graph& graph, NodeId id, const Type& written, distributed::Batches batches) {
    if (batches == distributed::Batches::SHARES && symbol_to_cut(written)) return own_rows(graph, id, written.shape[0]);
    if (placements_.at(id) != Placement::OWN_EXAMPLES) return summed(graph, id);
    if (batches == distributed::Batches::GLOBAL) return exchanged(graph, id, ExchangeKind::EXAMPLES);
    return Access::nodes(graph)[id].type == Type::dense({}) ? exchanged(graph, id, ExchangeKind::DENSE_SUM) : id;
  }

  bool is_whole(NodeId id) const { return placements_.at(id) == Placement::WHOLE; }

  std::vector<GlobalLength> lengths;

 private:
  static ExchangeKind sum_kind(const Type& type) {
    return type.kind == Kind::DENSE ? ExchangeKind::DENSE_SUM : ExchangeKind::SPARSE_SUM;
  }

  /// How a node of the user's graph runs on a share, which is cut as a tile is. Nothing if it needs the whole batch, or
  /// has nothing to do with examples.
  std::optional<TileRule> share_rule(const Node& node) const {
    TileRule rule{.sums = !symbol_to_cut(node.type)};
    bool has_slices = false;
    for (const NodeId input : node.inputs) {
      rule.cuts.push_back(symbol_to_cut(written_[input].type).has_value());
      has_slices = has_slices || written_[input].type.kind == Kind::INDEXED_SLICES;
    }
    // Slices name the rows of the whole matrix that they are added to.
    if (rule.sums ? std::ranges::count(rule.cuts, true) == 0 : has_slices) return std::nullopt;
    Inference inference(written_, node);
    if (!node.op->separates_examples(inference)) return tile_rule_of(written_, node);
    const bool is_sum =
        node.type.kind == Kind::INDEXED_SLICES || (node.type.kind == Kind::DENSE && !depends_on_batch(node.type.shape));
    return !rule.sums || is_sum ? std::optional(rule) : std::nullopt;
  }

  /// The length with the symbols of the whole batch in place of those of a share.
  Dim on_all_ranks(const Dim& length) {
    return substitute(length, [this](const std::string& symbol) {
      if (!counts_by_example(symbol)) return Dim::symbol(symbol);
      if (!whole_lengths_.contains(symbol))
        whole_lengths_[symbol] = add_global_length(lengths, "rows", Dim::symbol(symbol));
      return whole_lengths_[symbol];
    });
  }

  Shape held_shape(Shape shape, bool is_own) {
    for (size_t axis = is_own ? 1 : 0; axis < shape.size(); ++axis) shape[axis] = on_all_ranks(shape[axis]);
    return shape;
  }

  [[noreturn]] void refuse(const Node& node) const {
    throw Error(located(
        node, fmt::format("{}, and does not treat examples separately, so the batch cannot be split across ranks; "
                          "for a loss that is computed on each part separately, use {}{}",
                          describe(node), traits_.per_rank_option,
                          node.op_as<Builtin>() == nullptr ? ", or override separates_examples" : "")));
  }

  int64_t count(const Node& node, Placement placement) const {
    return std::ranges::count_if(node.inputs, [&](NodeId input) { return placements_.at(input) == placement; });
  }

  /// Types are inferred again, since summed slices have more rows.
  NodeId add(const Graph& graph, const Node& node, Placement placement) {
    const ContextGuard context(graph, {.scope = node.scope, .phase = node.phase, .part_of = node.part_of});
    const NodeId id = Access::nodes(graph).add(node.op, node.inputs, node.name, node.where);
    placements_[id] = placement;
    return id;
  }

  static Context context_after(const Node& source) {
    return {.prefix = source.name + "/",
            .scope = source.scope,
            .phase = source.phase == Phase::AGGREGATION ? Phase::BACKWARD : source.phase,
            .where = source.where};
  }

  NodeId add_after(Graph graph, NodeId input, std::shared_ptr<const Op> op, Placement placement) {
    Context context = context_after(Access::nodes(graph)[input]);
    if (placement == Placement::WHOLE) context.phase = Phase::COMMUNICATION;
    const ContextGuard guard(graph, std::move(context));
    const NodeId id = Access::id(graph.add(std::move(op), {Access::value(graph, input)}));
    placements_[id] = placement;
    return id;
  }

  NodeId as_term(const Graph& graph, NodeId id) {
    return placements_.at(id) == Placement::TERM ? id : add_after(graph, id, count_once(), Placement::TERM);
  }

  NodeId summed(const Graph& graph, NodeId id) {
    return placements_.at(id) == Placement::TERM ? exchanged(graph, id, sum_kind(Access::nodes(graph)[id].type)) : id;
  }

  NodeId whole(const Graph& graph, NodeId id) {
    if (placements_.at(id) != Placement::OWN_EXAMPLES) return summed(graph, id);
    if (traits_.can_gather) return exchanged(graph, id, ExchangeKind::EXAMPLES);
    if (const auto done = gathered_.find(id); done != gathered_.end()) return done->second;
    const Type& type = Access::nodes(graph)[id].type;
    const NodeId sum = summed(graph, add_after(graph, id, rows_as_term(on_all_ranks(type.shape[0])), Placement::TERM));
    return gathered_[id] = type.kind == Kind::IDS ? add_after(graph, sum, ids_from_bytes(), Placement::WHOLE) : sum;
  }

  /// `rows` is the length of the value's first axis in the user's graph.
  NodeId own_rows(const Graph& graph, NodeId id, const Dim& rows) {
    if (placements_.at(id) == Placement::OWN_EXAMPLES) return id;
    if (const auto done = own_rows_.find(id); done != own_rows_.end()) return done->second;
    return own_rows_[id] = add_after(graph, summed(graph, id), rows_of_share(rows), Placement::OWN_EXAMPLES);
  }

  NodeId exchanged(const Graph& graph, NodeId id, ExchangeKind kind) {
    if (const auto done = exchanged_.find(id); done != exchanged_.end()) return done->second;
    const Node& source = Access::nodes(graph)[id];
    NodeId sent = id;
    if (kind == ExchangeKind::SPARSE_SUM) {
      const ContextGuard context(graph, context_after(source));
      sent = Access::id(coalesce(Access::value(graph, id).as<IndexedSlices>()));
      placements_.emplace(sent, placements_.at(id));
    }
    Type type = Access::nodes(graph)[sent].type;
    if (kind == ExchangeKind::SPARSE_SUM) type.shape[0] = add_global_length(lengths, "rows", type.shape[0]);
    if (kind == ExchangeKind::EXAMPLES) type.shape[0] = on_all_ranks(type.shape[0]);
    return exchanged_[id] = add_after(graph, sent, std::make_shared<PendingExchange>(kind, type), Placement::WHOLE);
  }

  const Nodes& written_;
  StrategyTraits traits_;
  std::map<std::string, Dim> whole_lengths_;
  std::unordered_map<NodeId, Placement> placements_;
  std::unordered_map<NodeId, NodeId> exchanged_, gathered_, own_rows_;
};

}  // namespace

Dim add_global_length(std::vector<GlobalLength>& lengths, std::string_view of_what, const Dim& in_one_process) {
  lengths.push_back({fmt::format("all_ranks.{}_{}", of_what, lengths.size()), in_one_process});
  return Dim::symbol(lengths.back().symbol);
}

std::vector<Wave> waves_of(const Nodes& nodes) {
  std::vector<Wave> waves(1);
  std::vector<size_t> wave_of(nodes.size());
  for (NodeId id = 0; id < nodes.size(); ++id) {
    for (const NodeId input : nodes[id].inputs) wave_of[id] = std::max(wave_of[id], wave_of[input]);
    const bool is_pending = nodes[id].op_as<PendingExchange>() != nullptr;
    if (is_pending && ++wave_of[id] == waves.size()) waves.emplace_back();
    (is_pending ? waves[wave_of[id]].pending : waves[wave_of[id]].others).push_back(id);
  }
  return waves;
}

PlacedProgram place_exchanges(const Program& program, distributed::Batches batches, const StrategyTraits& traits) {
  Placer placer(program.nodes(), traits);
  Program placed = rewrite(program, "place_exchanges", [&](const Graph& graph, Node node) {
    return batches == distributed::Batches::PER_RANK ? placer.place_in_own_batch(graph, node)
                                                     : placer.place_in_global_batch(graph, std::move(node));
  });
  for (size_t i = 0; i < placed.fetches.size(); ++i)
    placed.fetches[i] =
        placer.fetched(placed.graph, placed.fetches[i], program.nodes()[program.fetches[i]].type, batches);
  std::vector<bool> is_whole(placed.nodes().size());
  for (NodeId id = 0; id < placed.nodes().size(); ++id) is_whole[id] = placer.is_whole(id);
  return {std::move(placed), std::move(placer.lengths), std::move(is_whole)};
}

}  // namespace lacuna::detail
