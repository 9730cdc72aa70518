// A Store's variables as they were after one step, which is what a save writes.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "graph/store/kept_rows.h"
#include "graph/store/store.h"

namespace lacuna::detail {

/// At first it reads the Store itself, and the caller must keep the Updater. After `detach`, training may go on.
class Snapshot {
 public:
  enum class Rows { ALL, CHANGED };

  /// Gives every variable its values. CHANGED lists only the rows that have changed since the last save.
  Snapshot(Store::Updater& store, Rows which);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  /// Once it is detached, the caller must hold none of the Store's locks.
  ~Snapshot();

  /// About how many bytes such a snapshot would have, of the sharded variables alone or of all.
  static int64_t bytes(Store::Updater& store, Rows rows, bool only_sharded);

  /// Copies the parameters now, and a table's row if it is about to be written before it has been read. From now on
  /// each variable can be read only once. A Store has one detached snapshot at a time, and waits for its end before it
  /// is destroyed. Steps wait too while the copied rows take a sixth as much memory as the tables.
  void detach();
  /// Call it once, before the functions below. Any one thread may call them.
  void collect_keys();

  const std::vector<VariableInfo>& variables() const { return variables_; }
  /// These three take a table. The first two also take its optimizer state.
  int64_t listed_rows(const VariableInfo& table) const;
  /// The plain form of a variable, or of a table's listed rows. A keyed table's rows come in the order of their keys
  /// unless the snapshot is detached.
  void read(const VariableInfo& variable, const ChunkSink& sink) const;
  /// Gives the sink the number or the key of each listed row, as int64.
  void read_names(const VariableInfo& table, const ChunkSink& sink) const;
  const KeyLists& keys(const VariableInfo& table) const { return places_.at(table.id).table->lists; }

  const Rows rows;
  const uint64_t seed;
  const int64_t step_count;

 private:
  struct Table {
    NodeId id = kNoNode;
    std::shared_ptr<KeptRows> rows{};
    std::shared_ptr<KeptKeys> keys{};
    KeyLists lists{};
    /// If it is not empty, the slots in the order of their keys.
    std::vector<uint32_t> order{};
  };
  /// Where a variable's values are.
  struct Place {
    std::shared_ptr<Table> table{};
    size_t member = 0;
    RowMemory memory{};
  };

  void add_table(const std::vector<VariableInfo>& group);
  static void sort_by_key(Table& table);

  Store::Updater* updater_;
  Store& store_;
  std::vector<VariableInfo> variables_;
  std::vector<std::shared_ptr<Table>> tables_;
  std::map<NodeId, Place> places_;
  int64_t table_bytes_ = 0;
};

}  // namespace lacuna::detail
