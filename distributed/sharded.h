// Training a model whose tables are divided among the ranks.
#pragma once

#include <lacuna/distributed/allreduce.h>
#include <lacuna/graph/graph.h>

#include <vector>

namespace lacuna::distributed {

/// How a rank gets the sum or mean of some rows that other ranks own. Both ways give the same result, up to rounding.
enum class Lookups {
  /// Picks, for each lookup, the way that is expected to send fewer bytes.
  AUTO,
  /// Each distinct row travels to the rank that wants it.
  FETCH_ROWS,
  /// Each owner sums its rows of each bag, and only those sums travel. A lookup whose rows are used one by one still
  /// fetches them.
  POOL_AT_OWNER
};

struct ShardedOptions {
  Batches batches = Batches::GLOBAL;
  /// Tables that are sharded whatever their size.
  std::vector<Table> sharded{};
  /// Tables that every rank holds whole, as under `allreduce`.
  std::vector<Table> replicated{};
  /// Any other table is sharded if its weights take at least this many bytes.
  int64_t min_bytes = 1 << 20;
  Lookups lookups = Lookups::AUTO;
  /// How rows, sums of rows and their gradients travel in a training step, including replicated tables' gradients.
  /// Evaluation always sends float32.
  WireFormat wire_format = WireFormat::FLOAT32;
};

/// Returns a strategy for `Runtime::use` that gives each row of a large table, and the row's optimizer state, to one
/// rank. Parameters and small tables stay replicated. A training step gives the result that it gives under `allreduce`.
///
/// `Runtime::use` is then collective, and so are all steps, `read_rows`, `write_rows`, `io::save_checkpoint` and
/// `io::load_checkpoint`: every rank must make each call, whichever tables are sharded. Ranks may evaluate different
/// feeds and read different rows, but must write the same rows and values.
///
/// A table's placement is fixed when the table is first compiled into a step, read, written, saved or loaded. So `use`
/// throws if that has happened to a table that it would shard. A table stays replicated if the graph by then needs the
/// whole table, as `as_dense` does.
Strategy sharded(const World& world, const ShardedOptions& options = {});

}  // namespace lacuna::distributed
