// How a Strategy takes part in compiling and running training steps. distributed/ implements it.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "graph/passes/program.h"
#include "graph/runtime/frame.h"
#include "graph/runtime/kept_calls.h"
#include "graph/runtime/pass_log.h"
#include "graph/store/store.h"
#include "graph/system/ranks.h"

namespace lacuna::detail {

/// The feeds for one part of a batch, and the values that those feeds give the graph's symbols.
struct Share {
  std::span<const Feed> feeds{};
  Bindings bindings{};
  BatchShare place{};
};

/// The part of one compiled step that talks to other ranks. Its caller holds the store's Updater.
class DistributedStep {
 public:
  virtual ~DistributedStep() = default;

  /// Runs the program, given a Share for each of its subsets (see `Node::subset`).
  using Run = std::function<Result(std::span<const Share>)>;

  /// Runs one call of the step on the user's feeds. Returns nothing if this rank has to skip the call.
  virtual std::optional<Result> call(const Share& fed, Store::Updater& store, const Run& run) = 0;
  /// Called between the two stages of a training step. `refusal` is null, or the NonFiniteError of this rank's first
  /// stage. Throws if no rank may write.
  virtual void confirm(const std::exception_ptr& refusal) {
    if (refusal) std::rethrow_exception(refusal);
  }
  /// Called in place of `call` when the outcome comes from another member of this rank's group.
  virtual void skip(const Store::Reader& /*store*/) {}
  /// Runs a collective node. The node runs on the communication thread if other nodes could go on meanwhile.
  virtual void post(std::function<void()> work) = 0;
  /// Records that the call spent this long doing nothing but waiting for collective nodes.
  virtual void count_wait(double seconds) = 0;
  /// Reports that the call has failed on this rank. If the failure ends the job, throws the error that all ranks
  /// report.
  virtual void fail(const std::exception& error) = 0;
};

class Distribution {
 public:
  virtual ~Distribution() = default;

  virtual int rank() const = 0;
  /// The number of threads that this rank uses unless the user sets one. Zero means one for each core.
  virtual int default_threads() const = 0;
  /// How many ranks, this one included, draw on the same memory.
  virtual int ranks_sharing_memory() const = 0;
  /// Rewrites a training program.
  virtual std::unique_ptr<DistributedStep> distribute(Program& program, State& state, Store::Updater& store,
                                                      const PassLog& log) const = 0;
  /// Called by `Runtime::use`. Returns null unless the ranks are groups.
  virtual std::unique_ptr<GroupReplica> join_group(Store& store) const = 0;

  // The rest is for a strategy that shards tables.

  /// The ranks that hold the shards. If there are any, every use of a table is collective.
  virtual const Ranks* owners() const { return nullptr; }
  /// Called by `Runtime::use`. Sets the store's Placer, and makes the seed the same on all ranks.
  virtual void prepare(const Graph& /*graph*/, Store::Updater& /*store*/) const {}
  /// Rewrites a program that each rank runs on its own feeds, so that the program gets its rows from their owners.
  /// Returns null if the program needs no other rank. `log` may be null.
  virtual std::unique_ptr<DistributedStep> reach_rows(Program& /*program*/, Store::Updater& /*store*/,
                                                      const PassLog* /*log*/) const {
    return nullptr;
  }
};

}  // namespace lacuna::detail
