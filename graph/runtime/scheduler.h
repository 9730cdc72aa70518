// Runs nodes on oneTBB. A node starts once all the nodes that it waits for have finished.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "graph/runtime/distribution.h"
#include "graph/runtime/frame.h"
#include "graph/runtime/plan.h"

namespace lacuna::detail {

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

  std::vector<NodeId> order_;
  std::vector<Task> tasks_;
  std::vector<std::atomic<int32_t>> pending_;
};

}  // namespace lacuna::detail
