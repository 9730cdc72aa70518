#include "distributed/placement/placement.h"

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "graph/dim_algebra.h"
#include "graph/marker.h"
#include "graph/runtime/frame.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

/// How what a rank holds stands to the value in one process.
enum class Placement {
  /// All of it, the same on every rank.
  WHOLE,
  /// The part for its own examples.
  OWN_EXAMPLES,
  /// A term: the value is the sum over the ranks.
  TERM
};

/// Turns a whole value into a term, so that a sum over the ranks counts it once.
struct CountOnce final : Builtin {
  std::string_view name() const override { return "count_once"; }
  bool is_random() const override { return true; }
  Type infer(Inference& in) const override { return in.type(0); }
  void run(Kernel& kernel) const override {
    const Slot& whole = frame_of(kernel).input(0);
    Slot& out = *frame_of(kernel).output;
    const bool is_first = frame_of(kernel).environment->share.is_first;
    out.row_count = is_first ? whole.row_count : 0;
    std::copy_n(whole.ints, out.row_count, out.ints);
    if (is_first) {
      std::copy_n(whole.floats, out.float_count(), out.floats);
    } else {
      std::fill_n(out.floats, out.float_count(), 0.0F);
    }
  }
};

bool is_tensor(const Type& type) { return type.kind == Kind::DENSE || type.kind == Kind::IDS; }

bool leads_with_examples(const Shape& shape) { return !depends_on_batch(Shape(shape.begin() + 1, shape.end())); }

class Placer {
 public:
  Placer(const Nodes& written, std::string_view per_rank_option) : per_rank_option_(per_rank_option) {
    for (NodeId id = 0; id < written.size(); ++id) {
      if (written[id].type.kind == Kind::BAGS) id_counts_.insert(*as_symbol(written[id].type.shape[1]));
    }
  }

  /// Every rank has a share of one batch.
  NodeId place_in_global_batch(const Graph& graph, Node node) {
    const bool has_examples = node.type.kind != Kind::INDEXED_SLICES && depends_on_batch(node.type.shape);
    if (is_tensor(node.type) && !splits_with_the_batch(node.type.shape)) refuse(node);
    if (node.op_as<Source>() != nullptr) {
      if (has_examples && !leads_with_examples(node.type.shape)) refuse(node);
      return add(graph, node, has_examples ? Placement::OWN_EXAMPLES : Placement::WHOLE);
    }
    if (has_examples || count(node, Placement::OWN_EXAMPLES) > 0) {
      Inference inference(Access::nodes(graph), node);
      if (!node.op->separates_examples(inference) || (!has_examples && node.type.kind == Kind::IDS)) refuse(node);
      for (NodeId& input : node.inputs) input = summed(graph, input);
      return add(graph, node, has_examples ? Placement::OWN_EXAMPLES : Placement::TERM);
    }
    // Terms stay terms through sums and rearrangements, so that a gradient with many parts crosses ranks once.
    const auto* builtin = node.op_as<Builtin>();
    const bool stays_term = count(node, Placement::TERM) > 0 && builtin != nullptr && builtin->is_additive();
    for (NodeId& input : node.inputs) input = stays_term ? as_term(graph, input) : summed(graph, input);
    return add(graph, node, stays_term ? Placement::TERM : Placement::WHOLE);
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
                                            Access::nodes(graph)[node.inputs[0]].name, per_rank_option_)));
    }
    return add(graph, node, Placement::OWN_EXAMPLES);
  }

  NodeId fetched(const Graph& graph, NodeId id, distributed::Batches batches) {
    if (placements_.at(id) != Placement::OWN_EXAMPLES) return summed(graph, id);
    if (batches == distributed::Batches::GLOBAL) {
      if (!leads_with_examples(Access::nodes(graph)[id].type.shape)) refuse(Access::nodes(graph)[id]);
      return exchanged(graph, id, ExchangeKind::EXAMPLES);
    }
    return Access::nodes(graph)[id].type == Type::dense({}) ? exchanged(graph, id, ExchangeKind::DENSE_SUM) : id;
  }

  bool is_whole(NodeId id) const { return placements_.at(id) == Placement::WHOLE; }

  std::vector<GlobalLength> lengths;

 private:
  static ExchangeKind sum_kind(const Type& type) {
    return type.kind == Kind::DENSE ? ExchangeKind::DENSE_SUM : ExchangeKind::SPARSE_SUM;
  }

  /// Whether the ranks' parts of a value add up to it. They do if it has the same number of elements for each example,
  /// and not for a length such as batch + 1, or the number of ids in some bags, of which each rank has its own.
  bool splits_with_the_batch(const Shape& shape) const {
    const Dim elements = element_count(shape);
    if (std::ranges::any_of(symbols_in(elements),
                            [&](const std::string& symbol) { return id_counts_.contains(symbol); }))
      return false;
    const std::optional<Dim> for_each_example = quotient(elements, Dim::batch());
    return !depends_on_batch(elements) || (for_each_example && !depends_on_batch(*for_each_example));
  }

  [[noreturn]] void refuse(const Node& node) const {
    throw Error(located(
        node, fmt::format("{}, and does not treat examples separately, so the batch cannot be split across ranks; "
                          "for a loss that is computed on each part separately, use {}{}",
                          describe(node), per_rank_option_,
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
    return placements_.at(id) == Placement::TERM ? id
                                                 : add_after(graph, id, std::make_shared<CountOnce>(), Placement::TERM);
  }

  NodeId summed(const Graph& graph, NodeId id) {
    return placements_.at(id) == Placement::TERM ? exchanged(graph, id, sum_kind(Access::nodes(graph)[id].type)) : id;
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
    if (kind != ExchangeKind::DENSE_SUM) type.shape[0] = add_global_length(lengths, "rows", type.shape[0]);
    return exchanged_[id] = add_after(graph, sent, std::make_shared<PendingExchange>(kind, type), Placement::WHOLE);
  }

  std::string_view per_rank_option_;
  std::set<std::string> id_counts_;
  std::unordered_map<NodeId, Placement> placements_;
  std::unordered_map<NodeId, NodeId> exchanged_;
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

PlacedProgram place_exchanges(const Program& program, distributed::Batches batches, std::string_view per_rank_option) {
  Placer placer(program.nodes(), per_rank_option);
  Program placed = rewrite(program, "place_exchanges", [&](const Graph& graph, Node node) {
    return batches == distributed::Batches::PER_RANK ? placer.place_in_own_batch(graph, node)
                                                     : placer.place_in_global_batch(graph, std::move(node));
  });
  for (NodeId& fetch : placed.fetches) fetch = placer.fetched(placed.graph, fetch, batches);
  std::vector<bool> is_whole(placed.nodes().size());
  for (NodeId id = 0; id < placed.nodes().size(); ++id) is_whole[id] = placer.is_whole(id);
  return {std::move(placed), std::move(placer.lengths), std::move(is_whole)};
}

}  // namespace lacuna::detail
