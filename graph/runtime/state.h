// What a Runtime and its Steps share: the variables' storage, the step count and the threads.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "graph/system/buffer.h"
#include "graph/system/threads.h"

namespace lacuna::detail {

class Timeline;

/// The storage of a parameter, a table or a piece of optimizer state.
struct Storage {
  std::string name;
  /// A table's is [rows, row width].
  std::vector<int64_t> shape;
  /// True for a counter, whose elements are int64; all others are float32.
  bool is_integer = false;
  bool is_optimizer_state = false;
  bool is_frozen = false;
  /// Row-major, with no gaps.
  std::span<std::byte> bytes;
};

/// Whether a step count or a counter from outside can go on counting without overflow.
inline bool is_possible_count(int64_t count) { return count >= 0 && count < int64_t{1} << 62; }

/// Where a replica stands in a coded run, whose ranks cannot stop to compare their weights.
struct Lineage {
  /// The same for this Runtime on every rank; 0 before its first step.
  int64_t replica = 0;
  /// A digest of the variables, the seed and the step count as they were after `edits` edits, and of when that was.
  /// Steps keep equal replicas equal.
  uint64_t origin = 0;
  int64_t edits = -1;
  /// It has missed steps, and has not been sent the weights since.
  bool is_behind = false;
};

/// `state_of(runtime)` gives a Runtime's.
class State {
 public:
  State(Graph source, const RuntimeOptions& runtime_options);

  /// What `storage` would give for each variable of the graph, but with no bytes: nothing is initialised.
  std::vector<Storage> layout() const;
  /// Gives their first values to those of these variables that have none. If they would not all fit in memory, it
  /// throws before it starts.
  void initialise(std::span<const int32_t> nodes);
  /// The storage of the graph's variable with this node index, initialised if this is its first use.
  const Storage& storage(int32_t node);
  /// That of every variable of the graph, in the order they were made.
  std::vector<Storage> all_storage();
  /// Throws if the weights are not those of `step_count`.
  void require_current() const;

  const Graph graph;
  const RuntimeOptions options;
  Threads threads;
  /// Held while using `storage`, `all_storage` or the members below.
  std::mutex mutex;
  /// The options' seed, until a checkpoint brings its own.
  uint64_t seed;
  int64_t step_count = 0;
  /// What the last checkpoint held for variables that the graph did not have yet. Starting one of those afresh would
  /// pass for resuming.
  std::set<std::string> not_restored;
  /// Counts the changes to variables that steps did not make, after each of which ranks must compare their replicas.
  int64_t edits = 0;
  std::shared_ptr<const Distribution> distribution;
  /// The latest Profile's.
  std::weak_ptr<Timeline> timeline;
  Lineage lineage;
  bool has_training_step = false;

 private:
  struct Owned {
    Buffer buffer;
    Storage storage;
  };
  Owned initialised(int32_t node) const;

  std::map<int32_t, Owned> variables_;
};

}  // namespace lacuna::detail
