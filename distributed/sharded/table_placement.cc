#include "distributed/sharded/table_placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ops/dense/reshape.h"
#include "ops/embedding/bag_lookup.h"
#include "ops/embedding/lookup.h"
#include "ops/embedding/retrieval.h"

namespace lacuna::detail {
namespace {

bool lists(const std::vector<Table>& tables, NodeId id) { return std::ranges::count(tables, id, Access::id) > 0; }

bool should_shard(const Nodes& nodes, NodeId id, const distributed::ShardedOptions& options) {
  const Node& table = nodes[id];
  const bool is_asked_for = lists(options.sharded, id);
  const Variable& variable = *table.op_as<Variable>();
  const int64_t bytes = variable.shape[0] * encoded_bytes(variable.precision, variable.shape[1]);
  if (lists(options.replicated, id)) return false;
  if (is_keyed(table)) return true;
  if (bytes == 0 || (!is_asked_for && bytes < options.min_bytes)) return false;
  for (NodeId reader = id + 1; reader < nodes.size(); ++reader) {
    const Node& node = nodes[reader];
    if (node.phase != Phase::UPDATE || std::ranges::count(node.inputs, id) == 0 || !needs_whole_table(node)) continue;
    if (is_asked_for) refuse_whole_table(node, table);
    return false;
  }
  return true;
}

void check_listed_tables(const Graph& graph, const distributed::ShardedOptions& options) {
  if (options.min_bytes < 0)
    throw Error(fmt::format("sharded: min_bytes must be at least 0, not {}", options.min_bytes));
  for (const std::vector<Table>* tables : {&options.sharded, &options.replicated}) {
    for (const Table& table : *tables) {
      const std::string& name = table.name();
      if (!Access::belongs(table, graph))
        throw Error(fmt::format("sharded: table \"{}\" belongs to another graph than this Runtime's", name));
    }
  }
  for (const Table& table : options.sharded) {
    if (lists(options.replicated, Access::id(table)))
      throw Error(fmt::format("sharded: table \"{}\" is listed as both sharded and replicated", table.name()));
  }
}

}  // namespace

bool needs_whole_table(const Node& node) {
  if (node.op_as<Lookup>() != nullptr || BagOp::of(node) || finds_top_rows(node) || scores_top_rows(node) ||
      node.type.kind == Kind::UPDATE)
    return false;
  const auto* builtin = node.op_as<Builtin>();
  return builtin == nullptr || !builtin->is_row_wise() || node.type.kind != Kind::INDEXED_SLICES;
}

void refuse_whole_table(const Node& node, const Node& table) {
  const char* const what = node.phase == Phase::UPDATE ? "a dense gradient" : "this op";
  throw Error(located(node, fmt::format("{} needs all of table \"{}\", which is sharded; to keep the table whole on "
                                        "every rank, list it in ShardedOptions::replicated",
                                        what, table.name)));
}

Program fetch_whole_tables(const Program& program, const distributed::ShardedOptions& options, Store::Updater& store) {
  const auto reads_whole = [](const Nodes& nodes, const Node& node) {
    return !node.inputs.empty() && nodes[node.inputs[0]].type.kind == Kind::TABLE && node.phase != Phase::UPDATE &&
           needs_whole_table(node);
  };
  std::map<NodeId, NodeId> matrices;
  return rewrite(program, "fetch_whole_tables", [&](const Graph& graph, Node node) {
    Nodes& nodes = Access::nodes(graph);
    if (!reads_whole(nodes, node) || is_keyed(nodes[node.inputs[0]])) return keep(graph, std::move(node));
    const NodeId table = node.inputs[0];
    const Variable& variable = *nodes[table].op_as<Variable>();
    const auto is_this = [&](const Table& listed) { return as_variable(listed) == &variable; };
    if (std::ranges::none_of(options.sharded, is_this)) store.keep_whole_unless_placed(variable);
    if (!store.shard_of(variable).is_part() || node.op_as<Builtin>() == nullptr) return keep(graph, std::move(node));
    if (!matrices.contains(table)) {
      const ContextGuard context(graph, {.scope = node.scope, .phase = node.phase});
      const std::string name = nodes[table].name;
      const NodeId rows = nodes.add(positions_below(variable.shape[0]), {}, name + "/all_rows", node.where);
      matrices[table] = nodes.add(std::make_shared<Lookup>(std::nullopt), {table, rows}, name + "/whole", node.where);
    }
    // The op is `as_dense`.
    return matrices[table];
  });
}

void place_tables(const Graph& graph, const distributed::ShardedOptions& options, Shard shard, Store::Updater& store) {
  check_listed_tables(graph, options);
  if (!shard.is_part()) return;
  for (const Value& table : graph.variables()) {
    const NodeId id = Access::id(table);
    if (!table.is<Table>() || !store.is_placed(id) || !should_shard(Access::nodes(graph), id, options)) continue;
    throw Error(
        fmt::format("sharded: every rank holds all of table \"{}\" already; call Runtime::use before the table is "
                    "compiled into a step, read, written or loaded, or list it in ShardedOptions::replicated",
                    table.name()));
  }
  store.set_placer([graph, options, shard](NodeId table) {
    return should_shard(Access::nodes(graph), table, options) ? shard : Shard{};
  });
}

}  // namespace lacuna::detail
