// What a program does with its sharded tables, and which of its lookups to pool.
#pragma once

#include <lacuna/distributed/sharded.h>

#include <map>
#include <optional>
#include <vector>

#include "graph/passes/program.h"
#include "graph/store/store.h"

namespace lacuna::detail {

/// A value that is a sum of rows for each bag: a `bag_lookup`, or a sum over a `lookup`.
struct BagSum {
  /// The node that reads the table.
  NodeId lookup = kNoNode;
  Dim bags{};
};

struct TableUses {
  /// Makes the store place the program's tables. Throws if the program needs the whole of one that is sharded.
  TableUses(const Program& program, Store::Updater& store, int ranks, distributed::Lookups lookups);

  /// For each node, whether it is a sharded table.
  std::vector<bool> is_sharded_table;
  /// The values to pool at the owners, by their nodes.
  std::map<NodeId, BagSum> pooled;
  /// For each IndexedSlices that a sharded table's update is made from, after all sums over ranks: that update.
  std::map<NodeId, NodeId> updates;
};

/// True for a node whose op treats the rows of its IndexedSlices separately. See `Builtin::is_row_wise`.
bool is_row_wise(const Node& node);
/// The padding id of an op that reads some rows of a table.
std::optional<int64_t> padding_of(const Node& node);

}  // namespace lacuna::detail
