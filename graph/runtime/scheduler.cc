#include "graph/runtime/scheduler.h"

#include <tbb/task_group.h>

#include <exception>
#include <mutex>

namespace lacuna::detail {
namespace {

/// A task costs TBB about a microsecond, in which a kernel gets through a few thousand elements.
constexpr int64_t kTaskCost = 16384;
constexpr int64_t kNodeOverhead = 128;

}  // namespace

Scheduler::Scheduler(std::vector<NodeId> order, const std::vector<Demand>& demands,
                     const std::vector<std::vector<NodeId>>& waits_for)
    : order_(std::move(order)) {
  // A task is a stretch of a topological order, so the tasks cannot wait for one another in a circle.
  std::vector<int32_t> task_of(demands.size(), -1);
  int64_t cost = 0;
  for (size_t position = 0; position < order_.size(); ++position) {
    const NodeId id = order_[position];
    cost += demands[id].cost + kNodeOverhead;
    if (tasks_.empty() || cost > kTaskCost) {
      tasks_.push_back({.begin = position});
      cost = demands[id].cost + kNodeOverhead;
    }
    const auto task = static_cast<int32_t>(tasks_.size() - 1);
    tasks_.back().end = position + 1;
    task_of[id] = task;
    for (const NodeId earlier : waits_for[id]) {
      if (task_of[earlier] == task) continue;
      std::vector<int32_t>& successors = tasks_[task_of[earlier]].successors;
      if (!successors.empty() && successors.back() == task) continue;
      successors.push_back(task);
      ++tasks_.back().predecessors;
    }
  }
  pending_ = std::vector<std::atomic<int32_t>>(tasks_.size());
}

struct Scheduler::Run {
  /// Runs a task, then one of the tasks that it makes ready, and so on; the others are left for any thread.
  void follow(int32_t next) {
    while (next >= 0) {
      const Task& task = scheduler.tasks_[next];
      try {
        for (size_t i = task.begin; i < task.end; ++i) run_node(frames[scheduler.order_[i]]);
      } catch (...) {
        const std::lock_guard lock(mutex);
        if (!failure || next < failed_task) failure = std::current_exception(), failed_task = next;
        return;
      }
      next = -1;
      for (const int32_t successor : task.successors) {
        if (scheduler.pending_[successor].fetch_sub(1, std::memory_order_acq_rel) != 1) continue;
        if (next < 0) {
          next = successor;
        } else {
          spawn(successor);
        }
      }
    }
  }

  void spawn(int32_t task) {
    group.run([this, task] { follow(task); });
  }

  Scheduler& scheduler;
  const std::vector<Frame>& frames;
  /// Isolated, so that cancelling a TBB algorithm of the caller's cannot end a step half way.
  tbb::task_group_context context{tbb::task_group_context::isolated};
  tbb::task_group group{context};
  std::mutex mutex{};
  std::exception_ptr failure{};
  int32_t failed_task = 0;
};

void Scheduler::run(const std::vector<Frame>& frames, bool parallel) {
  if (!parallel || tasks_.size() <= 1) {
    for (const NodeId id : order_) run_node(frames[id]);
    return;
  }
  for (size_t task = 0; task < tasks_.size(); ++task) {
    pending_[task].store(tasks_[task].predecessors, std::memory_order_relaxed);
  }
  Run run{*this, frames};
  for (auto task = static_cast<int32_t>(tasks_.size() - 1); task > 0; --task) {
    if (tasks_[task].predecessors == 0) run.spawn(task);
  }
  run.follow(0);
  run.group.wait();
  if (run.failure) std::rethrow_exception(run.failure);
}

}  // namespace lacuna::detail
