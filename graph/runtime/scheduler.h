// Runs nodes on oneTBB. A node starts once all the nodes that it waits for have finished.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "graph/runtime/distribution.h"
#include "graph/runtime/frame.h"
#include "graph/runtime/plan.h"
#include "graph/system/effort.h"

namespace lacuna::detail {

class FirstFailure;

class Scheduler {
 public:
  Scheduler() = default;
  /// Cuts `order` into tasks: one for each large or collective node, and one for each run of tiny ones.
  Scheduler(std::vector<NodeId> order, const std::vector<Demand>& demands,
            const std::vector<std::vector<NodeId>>& waits_for);

  /// `frames` has one Frame for each node of the graph. Without `threads`, the nodes run in order on the calling
  /// thread. Collective nodes are handed to `distributed`, and the threads go on with the nodes that do not wait for
  /// them.
  ///
  /// If nodes throw, this waits until nothing is running. It then rethrows the exception of the node that is first in
  /// the order, so the error does not depend on timing.
  void run(const std::vector<Frame>& frames, const Threads* threads, DistributedStep* distributed);

 private:
  struct Task {
    /// A range of `order_`.
    size_t begin = 0;
    size_t end = 0;
    bool is_collective = false;
    int32_t predecessors = 0;
    std::vector<int32_t> successors{};
  };
  struct Run;

  void run_tasks(const std::vector<Frame>& frames, const Threads* threads, DistributedStep* distributed);
  bool run_nodes(size_t begin, size_t end, const std::vector<Frame>& frames, FirstFailure& failure);
  /// Tells the profile which nodes of the last run were on its critical path. Returns the effort of that run.
  Effort trace_critical_path(const std::vector<Frame>& frames, const TimedStep& timed) const;

  std::vector<NodeId> order_;
  std::vector<Task> tasks_;
  std::vector<std::atomic<int32_t>> pending_;
  /// While the step is profiled, the effort of each node of `order_`.
  std::vector<Effort> efforts_;
};

}  // namespace lacuna::detail
