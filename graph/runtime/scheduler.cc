#include "graph/runtime/scheduler.h"

#include <tbb/task_group.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <numeric>
#include <queue>
#include <utility>

#include "graph/profile/timeline.h"
#include "graph/system/ordering.h"

namespace lacuna::detail {

/// Of the nodes that have thrown, the first in order.
class FirstFailure {
 public:
  void note_current_exception(size_t position) {
    const std::lock_guard lock(mutex_);
    if (exception_ && position_ < position) return;
    exception_ = std::current_exception();
    position_ = position;
  }
  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::mutex mutex_;
  std::exception_ptr exception_;
  size_t position_ = 0;
};

namespace {

/// A task costs TBB about a microsecond, in which a kernel gets through a few thousand elements.
constexpr int64_t kTaskCost = 16384;
constexpr int64_t kNodeOverhead = 128;

}  // namespace

/// False if it had to stop. It goes on past a gradient that fails its check, whose value is there all the same: other
/// ranks count on the collectives that are still to come.
bool Scheduler::run_nodes(size_t begin, size_t end, const std::vector<Frame>& frames, FirstFailure& failure) {
  for (size_t i = begin; i < end; ++i) {
    try {
      const Effort effort = run_node(frames[order_[i]]);
      if (!efforts_.empty()) efforts_[i] = effort;
    } catch (const NonFiniteError&) {
      failure.note_current_exception(i);
      if (!frames[order_[i]].is_view) return false;
    } catch (...) {
      failure.note_current_exception(i);
      return false;
    }
  }
  return true;
}

Scheduler::Scheduler(std::vector<NodeId> order, const std::vector<Demand>& demands,
                     const std::vector<std::vector<NodeId>>& waits_for)
    : order_(std::move(order)) {
  // A task is a stretch of a topological order, so the tasks cannot wait for one another in a circle.
  std::vector<int32_t> task_of(demands.size(), -1);
  // For each node, how many collectives it waits for. A task's nodes wait for the same, so that none waits needlessly.
  std::vector<int32_t> collectives(demands.size());
  int64_t cost = 0;
  for (size_t position = 0; position < order_.size(); ++position) {
    const NodeId id = order_[position];
    cost += demands[id].cost + kNodeOverhead;
    for (const NodeId earlier : waits_for[id]) {
      collectives[id] = std::max(collectives[id], collectives[earlier] + (demands[earlier].is_collective ? 1 : 0));
    }
    if (tasks_.empty() || cost > kTaskCost || demands[id].is_collective || tasks_.back().is_collective ||
        collectives[id] != collectives[order_[position - 1]]) {
      tasks_.push_back({.begin = position, .is_collective = demands[id].is_collective});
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
  /// False if what waits for the task cannot run.
  bool execute(int32_t index) {
    return scheduler.run_nodes(scheduler.tasks_[index].begin, scheduler.tasks_[index].end, frames, failure);
  }

  /// Starts the tasks that `done` makes ready, but for one, which it returns for this thread to run; or -1.
  int32_t release(int32_t done) {
    int32_t kept = -1;
    for (const int32_t successor : scheduler.tasks_[done].successors) {
      if (scheduler.pending_[successor].fetch_sub(1, std::memory_order_acq_rel) != 1) continue;
      if (kept < 0 && !is_alone && !scheduler.tasks_[successor].is_collective) {
        kept = successor;
      } else {
        start(successor);
      }
    }
    return kept;
  }

  /// Runs a task, then one of the tasks that it makes ready, and so on.
  void follow(int32_t next) {
    while (next >= 0 && execute(next)) {
      next = release(next);
      if (has_returned.load(std::memory_order_relaxed)) resume_after_collectives();
    }
  }

  /// With one thread, runs the ready tasks in the plan's order, which starts each collective as soon as it can. A
  /// collective that has nothing to overlap runs here, which saves waking the communication thread.
  void run_in_order() {
    while (!ready.empty()) {
      const int32_t task = ready.top();
      ready.pop();
      if (scheduler.tasks_[task].is_collective && (!ready.empty() || collectives_away > 0)) {
        post(task);
      } else if (execute(task)) {
        release(task);
      }
      if (has_returned.load(std::memory_order_relaxed)) resume_after_collectives();
    }
  }

  void start(int32_t task) {
    if (is_alone) return ready.push(task);
    if (!scheduler.tasks_[task].is_collective) {
      const Task* const token = &scheduler.tasks_[task];
      comes_before(token);
      return group.run([this, task, token]() LACUNA_TASK_ENTRY {
        comes_after(token);
        follow(task);
        comes_before(&group);
      });
    }
    post(task);
  }

  void post(int32_t task) {
    ++collectives_away;
    distributed->post([this, task] {
      const bool succeeded = execute(task);
      const std::lock_guard lock(mutex);
      returned.push_back(succeeded ? task : -1);
      has_returned = true;
      collective_returned.notify_one();
    });
  }

  void resume_after_collectives() {
    std::unique_lock lock(mutex);
    const std::vector<int32_t> done = std::exchange(returned, {});
    has_returned = false;
    lock.unlock();
    for (const int32_t task : done) {
      if (const int32_t next = task < 0 ? -1 : release(task); next >= 0) start(next);
      --collectives_away;
    }
  }

  /// The calling thread sleeps only when all that is left waits for other ranks.
  void finish() {
    std::chrono::duration<double> asleep{};
    const auto run_ready_tasks = [this] { is_alone ? run_in_order() : static_cast<void>(group.wait()); };
    for (run_ready_tasks(); collectives_away > 0; run_ready_tasks()) {
      const auto start = std::chrono::steady_clock::now();
      std::unique_lock lock(mutex);
      collective_returned.wait(lock, [this] { return !returned.empty(); });
      lock.unlock();
      asleep += std::chrono::steady_clock::now() - start;
      resume_after_collectives();
    }
    comes_after(&group);
    if (distributed != nullptr) distributed->count_wait(asleep.count());
    failure.rethrow();
  }

  Scheduler& scheduler;
  const std::vector<Frame>& frames;
  DistributedStep* distributed;
  /// True if one thread computes. Tasks then wait in `ready`, and not in `group`.
  bool is_alone;
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> ready{};
  /// Isolated, so that cancelling a TBB algorithm of the caller's cannot end a step half way.
  tbb::task_group_context context{tbb::task_group_context::isolated};
  tbb::task_group group{context};
  std::atomic<int32_t> collectives_away = 0;
  std::atomic<bool> has_returned = false;

  std::mutex mutex{};
  std::condition_variable collective_returned{};
  /// Collective tasks that have finished and whose successors have not been told; -1 for one that failed.
  std::vector<int32_t> returned{};
  FirstFailure failure{};
};

void Scheduler::run(const std::vector<Frame>& frames, const Threads* threads, DistributedStep* distributed) {
  const TimedStep* const timed = order_.empty() ? nullptr : frames[order_[0]].environment->timed;
  efforts_.assign(timed != nullptr ? order_.size() : 0, {});
  if (timed == nullptr) return run_tasks(frames, threads, distributed);
  const Effort before = effort_clocks();
  run_tasks(frames, threads, distributed);
  set_effort_clocks(before + trace_critical_path(frames, *timed));
}

Effort Scheduler::trace_critical_path(const std::vector<Frame>& frames, const TimedStep& timed) const {
  // For each task, the longest path that starts with it, and the next task on that path.
  std::vector<int64_t> paths(tasks_.size());
  std::vector<int32_t> next(tasks_.size(), -1);
  int64_t work = 0;
  for (size_t task = tasks_.size(); task-- > 0;) {
    for (const int32_t successor : tasks_[task].successors) {
      if (next[task] < 0 || paths[successor] > paths[next[task]]) next[task] = successor;
    }
    const auto own = std::span(efforts_).first(tasks_[task].end).subspan(tasks_[task].begin);
    const Effort effort = std::reduce(own.begin(), own.end());
    work += effort.work;
    paths[task] = effort.path + (next[task] < 0 ? 0 : paths[next[task]]);
  }
  const auto first = static_cast<int32_t>(std::ranges::max_element(paths) - paths.begin());
  for (int32_t task = first; task >= 0; task = next[task]) {
    for (size_t i = tasks_[task].begin; i < tasks_[task].end; ++i)
      timed.add_to_critical_path(*frames[order_[i]].output->node, efforts_[i]);
  }
  return {work, paths[first]};
}

void Scheduler::run_tasks(const std::vector<Frame>& frames, const Threads* threads, DistributedStep* distributed) {
  // Even one thread can compute while the communication thread exchanges.
  if (threads == nullptr || (threads->count() == 1 && distributed == nullptr) || tasks_.size() <= 1 || !can_use_tbb()) {
    FirstFailure failure;
    run_nodes(0, order_.size(), frames, failure);
    return failure.rethrow();
  }
  for (size_t task = 0; task < tasks_.size(); ++task) {
    pending_[task].store(tasks_[task].predecessors, std::memory_order_relaxed);
  }
  const auto run_all = [&] {
    Run run{*this, frames, distributed, threads->count() == 1};
    for (auto task = static_cast<int32_t>(tasks_.size() - 1); task > 0; --task) {
      if (tasks_[task].predecessors == 0) run.start(task);
    }
    if (tasks_[0].is_collective || run.is_alone) {
      run.start(0);
    } else {
      run.follow(0);
    }
    run.finish();
  };
  threads->execute(std::cref(run_all));
}

}  // namespace lacuna::detail
