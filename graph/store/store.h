// The owner of a Runtime's variables: parameters, tables and optimizer state, with the seed and the step count.
//
// Only the Store knows how a variable lies in memory. Kernels get a view. All other code copies values in and out in
// their plain form, which is row-major float32 with no gaps (int64 for a counter), a chunk or some rows at a time.
//
// Of a sharded table, a Store holds only this rank's Shard. The functions here then take slots in place of rows.
// sharded_rows.h reaches the other ranks' rows.
//
// The rows of a keyed table are named by key, and `read` finds none. keyed_rows.h has the keys.
//
// Every use goes through one of three locks, each of which can do all that the one before can:
//
//   Reader    Any number at once. It reads; an evaluation step holds one.
//   Updater   One at a time, beside the Readers. Nothing changes unless its holder changes it. A training step holds
//             one from start to end, and so does a Snapshot until it is detached.
//   Writer    Made from the Updater. It waits for the Readers to finish and keeps new ones out, so no Reader sees half
//             of a change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/sources.h"
#include "graph/store/changed_rows.h"
#include "graph/store/edit_log.h"
#include "graph/store/kept_rows.h"
#include "graph/store/keyed_rows.h"
#include "graph/store/layout.h"
#include "graph/store/row_view.h"
#include "graph/store/shard.h"
#include "graph/system/per_thread.h"
#include "graph/system/threads.h"

namespace lacuna::detail {

/// Describes a variable of the graph, whether or not it has values yet.
struct VariableInfo {
  /// The length of the first axis, or 1 for a scalar.
  int64_t rows() const { return shape.empty() ? 1 : shape[0]; }
  /// The bytes of one row in the plain form.
  int64_t row_bytes() const;
  /// The shape, the rows and the bytes of the part that this rank holds.
  std::vector<int64_t> held_shape() const;
  int64_t held_rows() const { return shard.slots(rows()); }
  int64_t bytes() const { return held_rows() * row_bytes(); }
  /// The bytes that one row, and all that this rank holds, take in the variable's precision.
  int64_t stored_row_bytes() const { return encoded_bytes(precision, row_bytes() / int64_t{sizeof(float)}); }
  int64_t stored_bytes() const { return held_rows() * stored_row_bytes(); }
  bool is_keyed() const { return shard.is_keyed; }
  /// Throws for a row that is outside the variable.
  void require_rows(std::span<const int64_t> numbers) const;

  NodeId id = kNoNode;
  std::string name{};
  /// A table's is [rows, row width].
  std::vector<int64_t> shape{};
  Role role = Role::TRAINABLE;
  /// True for a table, and for a table's optimizer state.
  bool is_table = false;
  /// True for an optimizer's count of updates.
  bool is_counter = false;
  Shard shard{};
  Precision precision = Precision::FLOAT32;
};

/// Whether a step count or a counter that came from a file or a message can go on counting without overflow.
inline bool is_possible_count(int64_t count) { return count >= 0 && count < int64_t{1} << 62; }

/// Receives the chunks of a variable, in order. A chunk of a table holds whole rows.
using ChunkSink = std::function<void(std::span<const std::byte> chunk)>;
/// Fills `chunk` with the bytes of a variable from `offset` on. The offsets of successive calls ascend.
using ChunkSource = std::function<void(int64_t offset, std::span<std::byte> chunk)>;

struct RowInterval {
  int64_t first = 0;
  int64_t count = 0;
};

/// New values for one variable.
struct Fill {
  NodeId variable = kNoNode;
  ChunkSource source{};
  /// If set, only these rows come from the source. The intervals must ascend. The other rows keep their values. If the
  /// variable has no values yet, its initializer fills the other rows.
  std::optional<std::vector<RowInterval>> rows{};
  /// If set, writable memory that holds the whole variable already, in its precision, such as a mapped file. A variable
  /// that has no values yet uses that memory and does not call the source.
  std::shared_ptr<std::byte> memory{};
  /// True if the source leaves some rows of a chunk as they are. If the variable has no values yet, its initializer
  /// then runs first.
  bool skips_rows = false;
};

/// What was edited in one variable.
struct Change {
  VariableInfo variable{};
  /// The edited rows, ascending. Not set if any row may have changed.
  std::optional<std::vector<int64_t>> rows{};
};

/// The file that a Store's variables were last saved to or loaded from. A delta holds the changes since then.
struct SavePoint {
  /// The checksums of the chain's first file, and of this one.
  std::string full_save{};
  std::string checksum{};
  /// How many deltas the chain has, up to this file.
  int64_t number = 0;
  bool has_weights_only = false;
  // What the Store had at that moment.
  int64_t step_count = 0;
  int64_t edits = 0;
  int64_t variables = 0;
  /// The path of the chain, if a ChainWriter has the point. No other save then moves it.
  std::string chain{};
};

class Store {
 public:
  class Reader;
  class Updater;
  class Writer;

  /// `threads` runs initializers, and must outlive the Store.
  Store(Graph graph, uint64_t seed, const Threads& threads)
      : graph_(std::move(graph)), threads_(threads), seed_(seed) {}
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() { copy_room_.wait_until_left(); }

  /// Decides which part of a table this rank holds.
  using Placer = std::function<Shard(NodeId table)>;

  struct KeyedTable {
    std::unique_ptr<KeyedRows> rows;
    bool is_sharded = false;
  };

 private:
  friend class Snapshot;

  struct Values {
    int64_t slots_in_use() const;
    int64_t capacity() const;

    VariableInfo info;
    RowMemory memory;
    EditLog edits;
    std::vector<int64_t> held_shape = info.held_shape();
    KeyedRows* keys = nullptr;
    ChangedRows* changed = nullptr;
  };

  /// A variable of the graph.
  struct Listed {
    NodeId id = kNoNode;
    /// Of a table, the optimizer state that has a row for each of its rows.
    std::vector<NodeId> states{};
    /// Set once a keyed table has been given memory.
    KeyedRows* keys = nullptr;
  };

  /// Brings the list up to date with the graph, and returns it.
  std::unordered_map<const Variable*, Listed>& listed();
  VariableInfo place(NodeId variable);
  Shard shard_of(const Variable& variable);
  void require_room_for(std::span<const NodeId> variables);
  /// `memory` says only where the rows lie.
  Values values_in(NodeId variable, RowMemory memory);
  /// Throws before it starts if the variables would not all fit in memory.
  std::map<NodeId, Values> allocate(std::span<const NodeId> variables);
  void run_initializer(const Values& values, RowInterval rows) const;
  /// The KeyedRows of a table, or of the table that a state belongs to. The first call makes them.
  KeyedRows& keyed_rows(NodeId variable);
  /// Where a variable's memory has these rows.
  static std::vector<int64_t> slots_of(const Values& values, std::span<const int64_t> rows);
  /// Takes them from the fill, and from the initializer for the rows that the fill leaves out.
  void set_first_values(const Values& values, const Fill& fill) const;

  const Graph graph_;
  const Threads& threads_;
  std::mutex updater_mutex_;
  mutable ReadWriteLock values_lock_;

  CopyRoom copy_room_;
  std::map<NodeId, Values> values_;
  int64_t moves_ = 0;
  std::optional<SavePoint> save_point_;
  std::map<const Variable*, ChangedRows> changed_rows_;
  std::vector<KeyedTable> keyed_tables_;
  // Only the Updater uses these four.
  std::unordered_map<const Variable*, Listed> listed_;
  NodeId nodes_listed_ = 0;
  /// The tables that have been placed.
  std::map<const Variable*, Shard> shards_;
  Placer placer_;
  uint64_t seed_;
  int64_t step_count_ = 0;
  int64_t edits_ = 0;
  bool is_stale_ = false;
  std::set<std::string> not_restored_;
  int processes_ = 1;
};

/// A variable must have values before it is passed to a function that reads it. See `Updater::initialise`.
class Store::Reader {
 public:
  explicit Reader(const Store& store) : store_(store), lock_(store.values_lock_) {}

  /// The options' seed, until a checkpoint or rank 0 brings another.
  uint64_t seed() const { return store_.seed_; }
  int64_t step_count() const { return store_.step_count_; }
  /// True on a rank that has skipped steps, and has not been sent the weights since.
  bool is_stale() const { return store_.is_stale_; }
  /// Throws if `is_stale`.
  void require_current() const;
  bool has_values(NodeId variable) const { return store_.values_.contains(variable); }

  // These give kernels a variable's memory. A kernel may write to that memory only under a Writer. The results stay
  // valid as long as the Store, except that the view of a keyed table is valid only until `moves` changes.
  RowView view(NodeId variable) const;
  int64_t* counter(NodeId variable) const;
  std::span<const int64_t> held_shape(NodeId variable) const { return store_.values_.at(variable).held_shape; }
  Shard shard(NodeId variable) const { return store_.values_.at(variable).info.shard; }

  int64_t moves() const { return store_.moves_; }

  /// For a keyed table, or its optimizer state.
  KeyedRows& keys(NodeId variable) const { return *store_.values_.at(variable).keys; }

  /// For any table, or its optimizer state.
  ChangedRows& changed_rows(NodeId variable) const { return *store_.values_.at(variable).changed; }

  void read(NodeId variable, const ChunkSink& sink) const;
  /// `out` has room for exactly those rows. Throws for a row that is outside the variable.
  void read_rows(NodeId variable, std::span<const int64_t> rows, std::span<std::byte> out) const;

  /// The number of edits so far: changes that training steps did not make.
  int64_t edits() const { return store_.edits_; }
  /// The variables that the edits after number `edit` wrote, in the order in which the variables were made.
  std::vector<Change> changes_since(int64_t edit) const;

 protected:
  Reader(const Store& store, std::defer_lock_t /*tag*/) : store_(store) {}

 private:
  const Store& store_;
  std::shared_lock<ReadWriteLock> lock_;
};

class Store::Updater : public Store::Reader {
 public:
  explicit Updater(Store& store) : Reader(store, std::defer_lock), owner_(store), turn_(store.updater_mutex_) {}

  /// From now on, `placer` decides where tables lie. Without one, this rank holds each table whole.
  void set_placer(Placer placer) { owner_.placer_ = std::move(placer); }
  /// Describes a variable. The first call for a table, or for its optimizer state, fixes the table's Shard for good.
  VariableInfo place(NodeId variable) { return owner_.place(variable); }
  /// The Shard of a table or of its optimizer state. Like `place`, it fixes the Shard for good.
  Shard shard_of(const Variable& table) { return owner_.shard_of(table); }
  void keep_whole_unless_placed(const Variable& table) { owner_.shards_.try_emplace(&table); }
  bool is_placed(NodeId table) const {
    return owner_.shards_.contains(Access::nodes(owner_.graph_)[table].op_as<Variable>());
  }
  /// Calls `place` on every variable of the graph, in the order in which they were made.
  std::vector<VariableInfo> place_all();

  /// Those that have values, in the order of their names.
  std::span<const KeyedTable> keyed_tables() const { return owner_.keyed_tables_; }
  /// A table, and then those of `variables` that are its optimizer state. `variables` must be in the order in which
  /// they were made.
  std::vector<VariableInfo> with_states(const VariableInfo& table, std::span<const VariableInfo> variables) const;

  /// Runs the initializers of those variables that have no values. Throws before it starts if the variables would not
  /// all fit in memory.
  void initialise(std::span<const NodeId> variables);
  /// Like `initialise`, for variables that are about to be loaded. It suits keyed tables, which start with no rows.
  void reserve(std::span<const NodeId> variables);
  /// Calls `initialise` on every variable of the graph, and returns those variables.
  std::vector<VariableInfo> initialise_all();

  struct Load {
    std::vector<Fill> fills{};
    /// Throws if the sources turn out to be damaged. It is called after the variables that had no values have been read
    /// into new memory, and before anything changes.
    std::function<void()> verify{};
    /// Makes any other changes, after the fills.
    std::function<void(Writer&)> finish{};
    // If one of these is not set, the Store keeps its own value.
    std::optional<uint64_t> seed{};
    std::optional<int64_t> step_count{};
  };
  /// Applies all the fills as one edit. If `verify` throws, nothing has changed.
  void load(const Load& load);

  std::optional<SavePoint>& save_point() const { return owner_.save_point_; }
  /// Fills in what the Store has now, and records the changes from here on.
  void set_save_point(std::optional<SavePoint> point);
  /// The number of variables in the graph.
  int64_t variable_count() const { return std::ssize(owner_.listed()); }

  /// Changes to the tables count as made at `time` from now on. See `ChangedRows`.
  void set_time(int64_t time);
  /// Adds all that another replica needs to become the same as this one, if it was the same until time `since` and has
  /// made the same edits.
  void write_image(int64_t since, Message& image) const;
  /// Its changes count as made at `time`, and not as edits.
  void read_image(detail::Reader image, int64_t time);

  /// Records the names of the variables that a loaded checkpoint held. If such a variable is added to the graph only
  /// after the load, initialising it is refused. Otherwise it would start from its initializer while the run seemed to
  /// have resumed.
  void set_restored(std::set<std::string> names) { owner_.not_restored_ = std::move(names); }
  /// Throws if the variable has no values, and `set_restored` named it.
  void require_restored(NodeId variable) const;
  /// How many processes, this one included, will hold such a Store in the same memory.
  void set_processes(int count) { owner_.processes_ = count; }
  int processes() const { return owner_.processes_; }

 private:
  friend class Snapshot;
  friend class Writer;
  Store& owner_;
  std::lock_guard<std::mutex> turn_;
};

/// A Writer has no functions that read. While it exists, read through its Updater.
class Store::Writer {
 public:
  explicit Writer(Updater& updater) : store_(updater.owner_), lock_(store_.values_lock_) {}

  void set_seed(uint64_t seed) { store_.seed_ = seed; }
  void set_step_count(int64_t count) { store_.step_count_ = count; }
  void set_stale(bool is_stale) { store_.is_stale_ = is_stale; }

  /// Counts as an edit of the whole table.
  KeyedRows& edit_keys(NodeId table);
  /// Writes rows as one edit. Throws, having written nothing, for a row that is outside the variable. A key that has no
  /// row is admitted.
  void edit_rows(NodeId variable, std::span<const int64_t> rows, std::span<const std::byte> values);

  // These two make a replica the same as another, and do not count as edits. A key must have a row already.
  void copy_in(NodeId variable, const ChunkSource& source);
  void copy_in_rows(NodeId variable, std::span<const int64_t> rows, std::span<const std::byte> values);

 private:
  Store& store_;
  std::lock_guard<ReadWriteLock> lock_;
};

/// A source that copies from `values`, which it borrows.
ChunkSource source_of(std::span<const std::byte> values);

}  // namespace lacuna::detail
