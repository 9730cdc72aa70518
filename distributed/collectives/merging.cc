// The algorithms that send lists of rows.
#include "distributed/collectives/algorithms.h"
#include "distributed/collectives/collectives.h"
#include "graph/random.h"

namespace lacuna::detail {
namespace {

void merge_tables(RowMerger& merger, std::span<const SparseTable> tables, std::span<Reader> messages) {
  for (const SparseTable& table : tables) merger.merge(table.format, messages, *table.sum);
  finish_all(messages);
}

/// By a hash, since real ids crowd into a few ranges. The table's number spreads the low ids of many small tables.
size_t owner_of(int64_t id, size_t table, int ranks) { return (mix(id + (table << 48)) >> 32) * ranks >> 32; }

}  // namespace

void allgather_sum(Link& link, RowMerger& merger, std::span<const SparseTable> tables) {
  Message& message = link.write();
  for (const SparseTable& table : tables) table.format.write(table.own, message);
  link.allgather();
  std::vector<Reader> messages = link.read_all();
  merge_tables(merger, tables, messages);
}

void doubling_sum(Link& link, RowMerger& merger, std::span<const SparseTable> tables) {
  bool has_merged = false;
  const auto write = [&](Message& message) {
    for (const SparseTable& table : tables)
      table.format.write(has_merged ? RowsView::of(*table.sum) : table.own, message);
  };
  butterfly(link, write, [&](std::span<Reader> messages) {
    merge_tables(merger, tables, messages);
    has_merged = true;
  });
}

void partition_sum(Link& link, RowMerger& merger, std::span<const SparseTable> tables) {
  const std::vector<Message*> outgoing = link.write_to_each();
  std::vector<std::vector<int64_t>> positions(link.size());
  for (size_t t = 0; t < tables.size(); ++t) {
    const RowsView& own = tables[t].own;
    for (int64_t i = 0; i < std::ssize(own.ids); ++i) positions[owner_of(own.ids[i], t, link.size())].push_back(i);
    for (int rank = 0; rank < link.size(); ++rank) {
      tables[t].format.write(own, positions[rank], *outgoing[rank]);
      positions[rank].clear();
    }
  }
  link.all_to_all();
  std::vector<Reader> messages = link.read_all();
  merge_tables(merger, tables, messages);

  Message& owned = link.write();
  for (const SparseTable& table : tables) table.format.write(RowsView::of(*table.sum), owned);
  link.allgather();
  messages = link.read_all();
  for (const SparseTable& table : tables) merger.concatenate(table.format, messages, *table.sum);
  finish_all(messages);
}

}  // namespace lacuna::detail
