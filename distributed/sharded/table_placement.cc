#include "distributed/sharded/table_placement.h"

#include <fmt/format.h>

#include <algorithm>

#include "ops/embedding/bag_lookup.h"
#include "ops/embedding/lookup.h"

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
    if (std::ranges::count(nodes[reader].inputs, id) == 0 || !needs_whole_table(nodes[reader])) continue;
    if (is_asked_for) refuse_whole_table(nodes[reader], table);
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
  if (node.op_as<Lookup>() != nullptr || BagOp::of(node) || node.type.kind == Kind::UPDATE) return false;
  const auto* builtin = node.op_as<Builtin>();
  return builtin == nullptr || !builtin->is_row_wise() || node.type.kind != Kind::INDEXED_SLICES;
}

void refuse_whole_table(const Node& node, const Node& table) {
  const char* const what = node.phase == Phase::UPDATE ? "a dense gradient" : "this op";
  throw Error(located(node, fmt::format("{} needs all of table \"{}\", which is sharded; to keep the table whole on "
                                        "every rank, list it in ShardedOptions::replicated",
                                        what, table.name)));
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
