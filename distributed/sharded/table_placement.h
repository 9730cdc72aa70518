// Deciding which tables to shard.
#pragma once

#include <lacuna/distributed/sharded.h>

#include "graph/passes/program.h"
#include "graph/store/store.h"

namespace lacuna::detail {

/// For a node that takes a table: true if it does more with the table than read or update some rows. `as_dense` is such
/// a node, and so is the check of a dense gradient.
bool needs_whole_table(const Node& node);

/// Deals with the ops of a step that read all of a table, such as `nn::top_k`. A table that has not been placed yet
/// stays whole. Of a sharded one, the step fetches every row.
Program fetch_whole_tables(const Program& program, const distributed::ShardedOptions& options, Store::Updater& store);

/// Makes the store place each table by the options when the table is first used. A table that is sharded gets `shard`.
/// Throws if the options contradict themselves, or would shard a table that the store holds whole already.
void place_tables(const Graph& graph, const distributed::ShardedOptions& options, Shard shard, Store::Updater& store);

/// Throws the Error for a node that needs the whole of a sharded table.
[[noreturn]] void refuse_whole_table(const Node& node, const Node& table);

}  // namespace lacuna::detail
