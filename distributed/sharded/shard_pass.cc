#include "distributed/sharded/shard_pass.h"

#include <algorithm>
#include <tuple>

#include "distributed/sharded/fetching.h"
#include "distributed/sharded/pooling.h"
#include "distributed/sharded/scattering.h"
#include "distributed/sharded/searching.h"
#include "graph/runtime/key_resolution.h"
#include "ops/embedding/bag_lookup.h"
#include "ops/embedding/lookup.h"
#include "ops/embedding/retrieval.h"
#include "ops/embedding/slices.h"
#include "ops/embedding/sum_by_id.h"

namespace lacuna::detail {
namespace {

/// Copies a program node by node. An IndexedSlices may get a second copy, its "owned" one, which holds only this rank's
/// rows and names them by slot. Copies that turn out not to be needed are dropped at the end.
class Sharder {
 public:
  Sharder(PlacedProgram& placed, const TableUses& uses, Shard shard, const distributed::AllreduceOptions& options)
      : placed_(placed),
        old_(placed.program.nodes()),
        uses_(uses),
        shard_(shard),
        wire_format_(options.wire_format),
        factor_(options.batches == distributed::Batches::PER_RANK ? 1 / static_cast<float>(shard.ranks) : 1),
        copies_(old_.size(), kNoNode),
        owned_(old_.size(), kNoNode) {}

  Program run() {
    const std::vector<bool> live = live_nodes(placed_.program);
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (!live[id]) continue;
      copies_[id] = copy(id);
      owned_[id] = owned_copy(id);
    }
    Program result{.graph = graph_, .training = placed_.program.training};
    for (const NodeId id : placed_.program.fetches) result.fetches.push_back(copies_[id]);
    for (const NodeId id : placed_.program.writes) result.writes.push_back(copies_[id]);
    return rewrite(result, "shard_tables", keep);
  }

 private:
  /// Lookups share a route if they have the same ids and padding id, and tables of the same length.
  using RouteKey = std::tuple<NodeId, std::optional<int64_t>, int64_t>;

  struct FetchedIds {
    Fetching route;
    NodeId groups;
    NodeId renumbered;
    NodeId at_owner;
    /// The fetched rows of each table.
    std::map<NodeId, NodeId> rows{};
  };

  struct PooledBags {
    Pooling route;
    NodeId at_owner;
  };

  // ---- Adding nodes

  /// Adds a node that does the work of the old node `like`, or some of it.
  NodeId add(NodeId like, std::shared_ptr<const Op> op, std::vector<NodeId> inputs, const std::string& suffix = "") {
    Node node = old_[like];
    node.op = std::move(op);
    node.inputs = std::move(inputs);
    node.name += suffix;
    Inference inference(nodes_, node);
    node.type = node.op->infer(inference);
    return nodes_.append(std::move(node));
  }

  NodeId send(NodeId like, std::shared_ptr<Parcel> parcel, std::vector<NodeId> inputs, Type result,
              const std::string& suffix) {
    const ContextGuard context(graph_, {.scope = old_[like].scope, .phase = Phase::COMMUNICATION});
    return nodes_.add(std::make_shared<PendingExchange>(ExchangeKind::ALL_TO_ALL, std::move(result), std::move(parcel)),
                      std::move(inputs), old_[like].name + suffix, old_[like].where);
  }

  /// The sum of some slices, coalesced.
  NodeId merged(NodeId like, const std::vector<NodeId>& terms) {
    std::vector<Value> values;
    for (const NodeId term : terms) values.push_back(Access::value(graph_, term));
    if (terms.size() == 1 && values[0].type().coalesced) return terms[0];
    const Node& node = old_[like];
    const ContextGuard context(
        graph_, {.prefix = node.name + "/", .scope = node.scope, .phase = Phase::BACKWARD, .where = node.where});
    return Access::id(merge(values, false));
  }

  std::vector<NodeId> copied_inputs(NodeId id) const {
    std::vector<NodeId> inputs = old_[id].inputs;
    for (NodeId& input : inputs) input = copies_[input];
    return inputs;
  }

  /// The rows that a lookup or an update works on.
  ShardedRows rows_of(NodeId user) const { return {shard_, old_[old_[user].inputs[0]], old_[user], wire_format_}; }

  /// Which input of a node that reads some rows has their ids.
  size_t ids_input(NodeId lookup) const { return scores_top_rows(old_[lookup]) ? 2 : 1; }

  RouteKey key_of(NodeId lookup) const {
    return {old_[lookup].inputs[ids_input(lookup)], padding_of(old_[lookup]), rows_of(lookup).count()};
  }

  Dim over_all_ranks(std::string_view of_what, const Dim& own) {
    return add_global_length(placed_.lengths, of_what, own);
  }

  // ---- The first copy

  NodeId copy(NodeId id) {
    const Node& node = old_[id];
    if (uses_.pooled.contains(id)) return pooled_sum(id);
    if (!node.inputs.empty() && uses_.is_sharded_table[node.inputs[0]])
      return node.type.kind == Kind::UPDATE ? update_at_owner(id)
             : finds_top_rows(node)         ? searched_by_owners(id)
                                            : on_fetched_rows(id);
    const auto* builtin = node.op_as<Builtin>();
    if (builtin != nullptr && builtin->joint_norm()) return norm_of_norms(id, builtin->joint_norm());
    return add(id, node.op, copied_inputs(id));
  }

  NodeId on_fetched_rows(NodeId id) {
    const Node& node = old_[id];
    FetchedIds& ids = fetched_ids(id);
    const NodeId table = node.inputs[0];
    if (!ids.rows.contains(table)) {
      const NodeId slots =
          is_keyed(old_[table]) ? add(id, slots_of_keys({}), {copies_[table], ids.at_owner}, "/slots") : ids.at_owner;
      ids.rows[table] =
          send(table, ids.route.rows(rows_of(id).width()), {slots, copies_[table]}, old_[table].type, "/fetched");
    }
    std::vector<NodeId> inputs = copied_inputs(id);
    inputs[0] = ids.rows[table];
    inputs[ids_input(id)] = ids.renumbered;
    if (scores_top_rows(node)) return add(id, node.op, inputs);
    const std::optional<int64_t> padding = padding_of(node) ? std::optional(Fetching::kPadding) : std::nullopt;
    std::optional<BagOp> on_bags = BagOp::of(node);
    if (!on_bags) return add(id, std::make_shared<Lookup>(padding), inputs);
    on_bags->options.padding_id = padding;
    const NodeId result = add(id, on_bags->make(), inputs);
    return on_bags->job == BagOp::Job::GRADIENT ? add(id, ids.route.original_ids(), {result}, "/original_ids") : result;
  }

  FetchedIds& fetched_ids(NodeId lookup) {
    const RouteKey key = key_of(lookup);
    if (const auto found = fetched_.find(key); found != fetched_.end()) return found->second;
    const NodeId ids = std::get<NodeId>(key);
    const Fetching route(rows_of(lookup), padding_of(old_[lookup]));
    const NodeId groups = add(lookup, group_ids({padding_of(old_[lookup])}), {copies_[ids]}, "/group_ids");
    const NodeId renumbered = add(lookup, route.renumber(), {copies_[ids], groups}, "/route");
    // Every rank asks for the ids that are common to all examples.
    const Dim count = id_count(old_[ids].type);
    const Type asked = Type::ids({over_all_ranks("ids", depends_on_batch(count) ? count : count * shard_.ranks)});
    const NodeId at_owner = send(lookup, route.ids(), {renumbered}, asked, "/ids_at_owner");
    return fetched_.emplace(key, FetchedIds{route, groups, renumbered, at_owner}).first->second;
  }

  NodeId searched_by_owners(NodeId id) {
    const Type& best = old_[id].type;
    const Searching route(rows_of(id), best.shape[1].value());
    const std::vector<NodeId> inputs = copied_inputs(id);
    const NodeId asked = send(id, route.queries(), {inputs.begin() + 1, inputs.end()}, Type::dense({0}), "/queries");
    return send(id, route.best_rows(), {add(id, route.search(), {inputs[0], asked}, "/at_owner")}, best, "/all_owners");
  }

  NodeId pooled_sum(NodeId id) {
    const BagSum& sum = uses_.pooled.at(id);
    const Node& lookup = old_[sum.lookup];
    const PooledBags& bags = pooled_bags(sum);
    const BagOp op = BagOp::of(lookup).value_or(BagOp{});
    const NodeId partial = add(sum.lookup, at_owner(op), {copies_[lookup.inputs[0]], bags.at_owner}, "/at_owner");
    const NodeId total =
        send(id, bags.route.sums(rows_of(sum.lookup).width()), {partial}, old_[id].type, "/all_owners");
    return scaled_by_combiner(sum.lookup, op, total);
  }

  const PooledBags& pooled_bags(const BagSum& sum) {
    const std::pair key(key_of(sum.lookup), to_string(sum.bags));
    if (const auto found = pooled_.find(key); found != pooled_.end()) return found->second;
    const NodeId ids = old_[sum.lookup].inputs[1];
    const Type& type = old_[ids].type;
    const Pooling route(rows_of(sum.lookup), padding_of(old_[sum.lookup]), sum.bags, type.weighted);
    const NodeId split = add(sum.lookup, route.split(), {copies_[ids]}, "/route");
    const Type parts{.kind = Kind::BAGS,
                     .shape = {over_all_ranks("bags", sum.bags), over_all_ranks("ids", id_count(type))},
                     .weighted = type.weighted};
    return pooled_.emplace(key, PooledBags{route, send(sum.lookup, route.parts(), {split}, parts, "/bags_at_owner")})
        .first->second;
  }

  /// An owner sees only a part of each bag, and no padding. So it sums, and the bag's own rank divides.
  static std::shared_ptr<const Op> at_owner(const BagOp& op) {
    return BagOp{op.job, {op.squares() ? Combiner::SUM_OF_SQUARES : Combiner::SUM}}.make();
  }

  NodeId scaled_by_combiner(NodeId id, const BagOp& op, NodeId rows) {
    if (!op.needs_scale()) return rows;
    return add(id, BagOp{BagOp::Job::SCALE, op.options}.make(), {rows, copies_[old_[id].inputs[1]]}, "/scale");
  }

  NodeId update_at_owner(NodeId id) {
    std::vector<NodeId> inputs = copied_inputs(id);
    const NodeId gradient = old_[id].inputs[1];
    inputs[1] = owned_[gradient];
    if (const Node& dense = old_[gradient]; is_to_dense(dense)) {
      const ContextGuard context(
          graph_, {.prefix = dense.name + "/", .scope = dense.scope, .phase = dense.phase, .where = dense.where});
      const Value slices = Access::value(graph_, owned_[dense.inputs[0]]);
      inputs[1] = Access::id(to_dense(slices.as<IndexedSlices>(), shard_.slots(rows_of(id).count())));
    }
    return add(id, old_[id].op, inputs);
  }

  /// Replaces the inputs that have owned copies with the norms of each rank's part of them.
  NodeId norm_of_norms(NodeId id, std::shared_ptr<const Op> norm) {
    std::vector<NodeId> whole;
    std::vector<NodeId> parts;
    for (const NodeId input : old_[id].inputs) {
      if (owned_[input] == kNoNode) whole.push_back(copies_[input]);
      if (owned_[input] != kNoNode) parts.push_back(owned_[input]);
    }
    if (!parts.empty()) {
      const auto gather = std::make_shared<PendingExchange>(ExchangeKind::EXAMPLES, Type::dense({shard_.ranks}));
      whole.push_back(add(id, gather, {add(id, std::move(norm), parts, "/own_rows")}, "/all_owners"));
    }
    return add(id, old_[id].op, whole);
  }

  // ---- The owned copy

  NodeId owned_copy(NodeId id) {
    const Node& node = old_[id];
    if (is_row_wise(node) && placed_.is_whole[id]) {
      std::vector<NodeId> inputs = node.inputs;
      for (NodeId& input : inputs)
        input = old_[input].type.kind == Kind::INDEXED_SLICES ? owned_[input] : copies_[input];
      return std::ranges::count(inputs, kNoNode) == 0 ? add(id, node.op, inputs, "/own_rows") : kNoNode;
    }
    const auto update = uses_.updates.find(id);
    if (update == uses_.updates.end()) return kNoNode;
    if (node.op_as<PendingExchange>() != nullptr) return summed_at_owners(id, update->second);
    return add(id, keep_own_rows(rows_of(update->second)), {copies_[id]}, "/own_rows");
  }

  /// Replaces a sum over all ranks. The terms of pooled lookups travel as a row for each bag. Those of fetched rows go
  /// back the way that the rows came, and the rest travel as slices.
  NodeId summed_at_owners(NodeId sum, NodeId update) {
    NodeId own = old_[sum].inputs[0];
    std::vector<NodeId> delivered;
    std::vector<NodeId> rest;
    std::vector<NodeId> sent;
    std::vector<std::shared_ptr<Fetching::Route>> routes;
    for (std::vector<NodeId> terms{own}; !terms.empty();) {
      const NodeId term = terms.back();
      terms.pop_back();
      if (is_merge(old_[term])) {
        terms.insert(terms.end(), old_[term].inputs.rbegin(), old_[term].inputs.rend());
      } else if (const std::optional<NodeId> pooled = pooled_gradient(term, update)) {
        delivered.push_back(*pooled);
      } else if (const auto fetched = fetched_gradient(term, update)) {
        sent.push_back(fetched->first);
        routes.push_back(fetched->second);
      } else {
        rest.push_back(copies_[term]);
      }
    }
    if (!rest.empty()) {
      // Where it can, the sum keeps the aggregation method that the user chose.
      sent.push_back(delivered.empty() && sent.empty() ? copies_[own] : merged(own, rest));
      routes.emplace_back();
    }
    if (!sent.empty())
      delivered.push_back(
          send(own, gradient_rows(rows_of(update), routes, factor_), sent, old_[sum].type, "/at_owner"));
    return merged(own, delivered);
  }

  /// If the slices have a row for each id that was fetched, returns their sums by the groups of that route.
  std::optional<std::pair<NodeId, std::shared_ptr<Fetching::Route>>> fetched_gradient(NodeId id, NodeId update) {
    const Type& type = old_[id].type;
    if (!type.shape[1].is_constant() || type.shape[1] == 0) return std::nullopt;
    const std::optional<SlicesRecipe> recipe = recipe_of_indexed_slices(old_, old_[id]);
    const auto found = recipe ? fetched_.find({recipe->ids, recipe->padding, rows_of(update).count()}) : fetched_.end();
    if (found == fetched_.end()) return std::nullopt;
    const auto sum = std::make_shared<SumById>(std::vector<SumById::Term>{{RowLayout::plain(type.shape[1].value())}},
                                               slices_type(type.shape[0], type.shape[1], true));
    return std::pair(add(id, sum, {found->second.groups, copies_[old_[id].inputs[1]]}, "/sum_by_id"),
                     found->second.route.route());
  }

  /// If the slices are the gradient of a sum that was pooled, returns them as their owner gets them.
  std::optional<NodeId> pooled_gradient(NodeId id, NodeId update) {
    const Node& node = old_[id];
    const ShardedRows rows = rows_of(update);
    const BagOp op = BagOp::of(node).value_or(BagOp{BagOp::Job::GRADIENT});
    const std::optional<SlicesRecipe> recipe = row_for_each_bag(node);
    if (!recipe || (op.squares() && !uses_.is_sharded_table[node.inputs[0]])) return std::nullopt;
    const std::optional<Dim> count = quotient(element_count(old_[recipe->values].type.shape), rows.width());
    const auto found = pooled_.find({{recipe->ids, recipe->padding, rows.count()}, to_string(count.value_or(0))});
    if (found == pooled_.end()) return std::nullopt;

    const auto& [route, bags] = found->second;
    const NodeId values = scaled_by_combiner(id, op, copies_[recipe->values]);
    const NodeId gradients = send(id, route.gradients(rows.width(), factor_), {values, bags},
                                  Type::dense({nodes_[bags].type.shape[0], rows.width()}), "/bags_at_owner");
    return add(id, at_owner(op),
               op.squares() ? std::vector{copies_[node.inputs[0]], bags, gradients} : std::vector{gradients, bags},
               "/at_owner");
  }

  /// If the slices are made from one row for each bag, returns the bags and those rows.
  std::optional<SlicesRecipe> row_for_each_bag(const Node& node) const {
    if (const std::optional<BagOp> op = BagOp::of(node))
      return SlicesRecipe{node.inputs[1], op->options.padding_id, node.inputs[op->squares() ? 2 : 0]};
    std::optional<SlicesRecipe> recipe = recipe_of_indexed_slices(old_, node);
    const bool repeats_rows = recipe && recipe->scales == kNoNode && recipe->layout.step == 0;
    return repeats_rows ? recipe : std::nullopt;
  }

  PlacedProgram& placed_;
  const Nodes& old_;
  const TableUses& uses_;
  Shard shard_;
  distributed::WireFormat wire_format_;
  float factor_;

  Graph graph_;
  Nodes& nodes_ = Access::nodes(graph_);
  std::vector<NodeId> copies_;
  std::vector<NodeId> owned_;
  std::map<RouteKey, FetchedIds> fetched_;
  /// The second part of the key is the number of bags.
  std::map<std::pair<RouteKey, std::string>, PooledBags> pooled_;
};

}  // namespace

Program shard_tables(PlacedProgram& placed, const TableUses& uses, Shard shard,
                     const distributed::AllreduceOptions& options) {
  return Sharder(placed, uses, shard, options).run();
}

}  // namespace lacuna::detail
