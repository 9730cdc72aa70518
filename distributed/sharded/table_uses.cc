#include "distributed/sharded/table_uses.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "distributed/sharded/table_placement.h"
#include "ops/dense/reduce.h"
#include "ops/dense/reshape.h"
#include "ops/embedding/bag_lookup.h"
#include "ops/embedding/lookup.h"
#include "ops/embedding/retrieval.h"
#include "ops/embedding/slices.h"

namespace lacuna::detail {
namespace {

/// Compiling comes before any feed, so a bag of unknown length is taken to hold this many ids.
constexpr double kUsualBagLength = 32;
/// The part of a batch's ids that is taken to be distinct. With ids drawn by a Zipf law, it is about a half.
constexpr double kDistinctPart = 0.5;
constexpr double kBytesOfAnId = 3;

/// An owner can tell how many bags to expect only if the ranks' bags add up to those of the batch.
std::optional<BagSum> if_by_example(const BagSum& sum) {
  return depends_on_batch(sum.bags) ? std::optional(sum) : std::nullopt;
}

std::optional<BagSum> as_bag_sum(const Nodes& nodes, const std::vector<int>& readers, NodeId id) {
  const Node& node = nodes[id];
  if (const std::optional<BagOp> op = BagOp::of(node))
    return op->job == BagOp::Job::LOOKUP ? if_by_example({id, node.type.shape[0]}) : std::nullopt;
  const auto axes = summed_axes(node);
  if (!axes || axes->first == 0) return std::nullopt;
  NodeId rows = node.inputs[0];
  const std::span<const Dim> shape = nodes[rows].type.shape;
  while (readers[rows] == 1 && nodes[rows].op_as<Reshape>() != nullptr) rows = nodes[rows].inputs[0];
  const Node& lookup = nodes[rows];
  if (readers[rows] != 1 || lookup.op_as<Lookup>() == nullptr ||
      element_count(shape.subspan(axes->second)) != lookup.type.shape.back())
    return std::nullopt;
  return if_by_example({rows, element_count(shape.first(axes->first))});
}

/// Compares the bytes that one bag costs, there and back. Fetched rows serve all the sums over the same ids. If
/// another table's rows are fetched by these ids, they are grouped and sent anyway, and pooling would do that again.
bool is_cheaper_pooled(const Nodes& nodes, const BagSum& sum, int64_t sums, int ranks, bool has_route) {
  const Node& lookup = nodes[sum.lookup];
  const Type& ids = nodes[lookup.inputs[1]].type;
  const std::optional<Dim> known = ids.kind == Kind::IDS ? quotient(id_count(ids), sum.bags) : std::nullopt;
  const double length = known && known->is_constant() ? static_cast<double>(known->value()) : kUsualBagLength;
  const double row_bytes = 4 * static_cast<double>(lookup.type.shape.back().value());
  const double parts = ranks * (1 - std::pow(1 - 1.0 / ranks, length));
  const double pooling =
      length * (kBytesOfAnId + (ids.weighted ? 4 : 0)) + parts * (1 + 2 * static_cast<double>(sums) * row_bytes);
  return pooling < kDistinctPart * length * (has_route ? row_bytes : 2 * (kBytesOfAnId + row_bytes));
}

std::map<NodeId, BagSum> sums_to_pool(const Program& program, const std::vector<bool>& is_sharded_table, int ranks,
                                      distributed::Lookups lookups) {
  const Nodes& nodes = program.nodes();
  const std::vector<bool> live = live_nodes(program);
  std::vector<int> readers(nodes.size());
  for (const NodeId id : program.fetches) ++readers[id];
  // For each table and ids, the number of lookups, and how many of those are only summed.
  std::map<std::vector<NodeId>, std::pair<int64_t, int64_t>> counts;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (!live[id]) continue;
    for (const NodeId input : nodes[id].inputs) ++readers[input];
    if (nodes[id].type.kind == Kind::DENSE && !nodes[id].inputs.empty() && is_sharded_table[nodes[id].inputs[0]])
      ++counts[nodes[id].inputs].first;
  }

  std::map<NodeId, BagSum> sums;
  for (NodeId id = 0; id < nodes.size() && lookups != distributed::Lookups::FETCH_ROWS; ++id) {
    const std::optional<BagSum> sum = live[id] ? as_bag_sum(nodes, readers, id) : std::nullopt;
    if (!sum || !is_sharded_table[nodes[sum->lookup].inputs[0]]) continue;
    sums.emplace(id, *sum);
    ++counts[nodes[sum->lookup].inputs].second;
  }
  if (lookups != distributed::Lookups::AUTO) return sums;
  // The ids by which rows are fetched, each with the length of the table.
  std::set<std::pair<NodeId, int64_t>> routes;
  const auto route_of = [&](const std::vector<NodeId>& inputs) {
    return std::pair(inputs.back(), nodes[inputs[0]].op_as<Variable>()->shape[0]);
  };
  for (const auto& [inputs, count] : counts) {
    if (count.second < count.first) routes.insert(route_of(inputs));
  }
  std::erase_if(sums, [&](const auto& entry) {
    const std::vector<NodeId>& inputs = nodes[entry.second.lookup].inputs;
    const auto [all, summed] = counts.at(inputs);
    return summed < all || !is_cheaper_pooled(nodes, entry.second, all, ranks, routes.contains(route_of(inputs)));
  });
  return sums;
}

std::map<NodeId, NodeId> slices_of_updates(const Program& program, const std::vector<bool>& is_sharded_table) {
  const Nodes& nodes = program.nodes();
  std::map<NodeId, NodeId> updates;
  const auto rows_of = [&](NodeId update) { return nodes[nodes[update].inputs[0]].op_as<Variable>()->shape[0]; };
  // If two tables get the same gradient, its ids must fit the shorter one.
  const auto mark = [&](NodeId slices, NodeId update) {
    NodeId& marked = updates.try_emplace(slices, update).first->second;
    if (is_keyed(nodes[nodes[update].inputs[0]]) != is_keyed(nodes[nodes[marked].inputs[0]]))
      throw Error(located(nodes[update], "one gradient cannot update both a keyed and a fixed sharded table"));
    if (rows_of(update) < rows_of(marked)) marked = update;
  };
  for (const NodeId write : program.writes) {
    if (!is_sharded_table[nodes[write].inputs[0]]) continue;
    const NodeId gradient = nodes[write].inputs[1];
    mark(is_to_dense(nodes[gradient]) ? nodes[gradient].inputs[0] : gradient, write);
  }
  for (NodeId id = nodes.size() - 1; id >= 0; --id) {
    if (!updates.contains(id) || !is_row_wise(nodes[id])) continue;
    for (const NodeId input : nodes[id].inputs) {
      if (nodes[input].type.kind == Kind::INDEXED_SLICES) mark(input, updates.at(id));
    }
  }
  return updates;
}

}  // namespace

bool is_row_wise(const Node& node) {
  const auto* builtin = node.op_as<Builtin>();
  return node.type.kind == Kind::INDEXED_SLICES && builtin != nullptr && builtin->is_row_wise();
}

std::optional<int64_t> padding_of(const Node& node) {
  if (scores_top_rows(node)) return -1;
  const std::optional<BagOp> on_bags = BagOp::of(node);
  return on_bags ? on_bags->options.padding_id : node.op_as<Lookup>()->padding;
}

TableUses::TableUses(const Program& program, Store::Updater& store, int ranks, distributed::Lookups lookups)
    : is_sharded_table(program.nodes().size()) {
  const Nodes& nodes = program.nodes();
  const std::vector<bool> live = live_nodes(program);
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (!live[id]) continue;
    is_sharded_table[id] = nodes[id].type.kind == Kind::TABLE && store.shard_of(*nodes[id].op_as<Variable>()).is_part();
    for (const NodeId input : nodes[id].inputs) {
      if (is_sharded_table[input] && needs_whole_table(nodes[id])) refuse_whole_table(nodes[id], nodes[input]);
    }
  }
  pooled = sums_to_pool(program, is_sharded_table, ranks, lookups);
  updates = slices_of_updates(program, is_sharded_table);
}

}  // namespace lacuna::detail
