// What a Runtime and its Steps have in common.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "graph/runtime/distribution.h"
#include "graph/store/store.h"
#include "graph/system/threads.h"

namespace lacuna::detail {

class Timeline;

/// Identifies the weights of one rank in a coded run, where the ranks cannot stop to compare their weights.
struct Lineage {
  /// A number that identifies this Runtime, and is the same on every rank. It is 0 before the Runtime's first step.
  int64_t replica = 0;
  /// A digest of the weights, the seed and the step count as they were after the store's first `edits` edits. Two
  /// replicas with the same origin are equal, since training steps change both in the same way.
  uint64_t origin = 0;
  /// The number of edits that `origin` covers. It is not set before the first step.
  std::optional<int64_t> edits{};
};

/// `state_of(runtime)` returns a Runtime's State.
struct State {
  State(Graph source, const RuntimeOptions& runtime_options)
      : graph(std::move(source)),
        options(runtime_options),
        threads(options.serial ? 1 : options.threads),
        store(graph, options.seed, threads) {}

  /// Throws if the value belongs to another graph.
  NodeId node_of(const Value& value) const;
  /// The ranks that hold this Runtime's shards, or null if the strategy does not shard.
  const Ranks* owners() const {
    const Store::Reader lock(store);
    return distribution ? distribution->owners() : nullptr;
  }
  /// Runs a call that reads the weights, and that is collective if the tables are sharded. See `kept_call`.
  template <class Run>
  auto reading(uint64_t key, const Run& run) {
    return kept_call(replica, owners() != nullptr ? KeptCall::Kind::COLLECTIVE : KeptCall::Kind::LOCAL, key, run);
  }

  const Graph graph;
  const RuntimeOptions options;

  // Read these under any of the store's locks, and change them under a Writer.
  Threads threads;
  std::shared_ptr<const Distribution> distribution;
  /// The timeline of the latest Profile.
  std::weak_ptr<Timeline> timeline;

  Store store;
  /// Null unless the strategy's ranks are groups. Reading it takes no lock.
  std::atomic<GroupReplica*> replica = nullptr;

  // Use these only under the store's Updater.
  Lineage lineage;
  bool has_training_step = false;
  std::unique_ptr<GroupReplica> owned_replica;
};

/// 1 for each key that has a row in the keyed table, and otherwise 0. Like `read_rows`, it is collective if the tables
/// are sharded.
std::vector<char> have_rows(const Runtime& runtime, const Table& table, std::span<const int64_t> keys);

}  // namespace lacuna::detail
