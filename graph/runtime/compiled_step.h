// What a Step is: an Executable, the Workspaces of its callers, and the locks that each kind of call takes.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/runtime/diagnosis.h"
#include "graph/runtime/distribution.h"
#include "graph/runtime/executable.h"
#include "graph/runtime/state.h"
#include "graph/runtime/workspace.h"
#include "graph/system/per_thread.h"

namespace lacuna::detail {

class CompiledStep {
 public:
  /// `written` is the program on the user's graph or a copy of it, and `compiled` is what the passes made of it.
  CompiledStep(std::shared_ptr<State> state, Program written, Program compiled,
               std::unique_ptr<DistributedStep> distributed, Store::Updater& store);

  Result run(std::span<const Feed> feeds);
  /// Runs an evaluation step that needs no other rank, and calls `use` while the fetched values are still in the
  /// Workspace.
  void evaluate(std::span<const Feed> feeds, const std::function<void(const Workspace&)>& use);

  const Graph& graph();
  int64_t planned_bytes() const { return planned_bytes_; }

 private:
  Result run_here(std::span<const Feed> feeds);
  /// Runs the step, or takes its result from another member of the group.
  Result run_in_group(std::span<const Feed> feeds, GroupReplica& replica);
  /// Runs a step that changes the weights or talks to other ranks. Such steps take turns.
  Result run_in_turn(std::span<const Feed> feeds);
  Result run_once(std::span<const Feed> feeds, Store::Updater& store);
  void initialise_variables(Store::Updater& store);
  std::unique_ptr<TimedStep> start_timing(const Store::Reader& store) const;
  Call call_for(const Store::Reader& store, const TimedStep* timed) const;
  void prepare(Workspace& workspace, std::span<const Share> shares, const Call& call);
  /// Runs the failed gradient's nodes again, one by one and on this rank's feeds alone. Returns a text that says where
  /// the gradient stopped being finite.
  std::string diagnose(const NonFiniteGradient& error, std::span<const Feed> feeds, Store::Updater& store);
  Result collect(const Workspace& workspace) const;
  Result skipped_result(const Bindings& bindings) const;

  Pool<Workspace> workspaces_;
  const std::shared_ptr<State> state_;
  const Program written_;
  const Executable executable_;
  /// The user's handles, in the order of their nodes, which lets a Result search them.
  std::vector<Value> fetches_;
  /// Where each of those stands among the program's fetches.
  std::vector<size_t> fetch_places_;
  /// Null without a strategy.
  const std::unique_ptr<DistributedStep> distributed_;
  /// The error of an earlier call, if the other ranks could not go on after it.
  std::optional<std::string> job_failure_;
  /// Variables get their first values at the first call and not at `compile`, so that a load in between costs less.
  std::atomic<bool> has_variables_ = false;
  /// The planned bytes of the Workspace that most recently made a plan.
  std::atomic<int64_t> planned_bytes_ = 0;
  /// Users are shown a copy of the graph, since they may add to it.
  Graph shown_;
  std::once_flag copied_;
};

}  // namespace lacuna::detail
