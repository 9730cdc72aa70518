#include "graph/system/threads.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>
#include <tbb/task_scheduler_observer.h>

#include <optional>

#include "graph/system/float_mode.h"
#include "graph/system/limits.h"
#include "graph/system/ordering.h"

namespace lacuna::detail {

struct Threads::Arena {
  /// A new thread may run only where the thread that started it may.
  struct Spreader final : tbb::task_scheduler_observer {
    explicit Spreader(tbb::task_arena& watched) : tbb::task_scheduler_observer(watched) {}
    ~Spreader() override { observe(false); }
    void on_scheduler_entry(bool is_worker) override {
      if (is_worker) spread_over_given_cores();
    }
  };

  std::optional<tbb::global_control> more_than_cores;
  tbb::task_arena arena;
  std::optional<Spreader> spreader;
};

Threads::Threads(int count) : count_(count == 0 ? default_thread_count() : count), arena_(std::make_unique<Arena>()) {
  if (count < 0 || count > kMostThreads) {
    throw Error(fmt::format("threads must be from 1 to {}, or 0 for one a core, not {}", kMostThreads, count));
  }
  // TBB aborts the process if it cannot start a thread.
  const auto stacks =
      static_cast<double>(tbb::global_control::active_value(tbb::global_control::thread_stack_size)) * (count_ - 1);
  if (stacks > address_space_limit())
    throw Error(fmt::format("cannot allocate {} for the stacks of {} threads; {}", size_text(stacks), count_,
                            describe_memory_limit()));
  // TBB would otherwise give an arena no more threads than there are cores.
  if (count_ > tbb::info::default_concurrency()) {
    arena_->more_than_cores.emplace(tbb::global_control::max_allowed_parallelism, count_);
  }
  // An arena runs all its work in the mode that it was made in.
  const FloatMode mode;
  arena_->arena.initialize(count_);
  if (is_bound_by_openmp()) arena_->spreader.emplace(arena_->arena).observe(true);
}

Threads& Threads::operator=(Threads&&) noexcept = default;
Threads::~Threads() = default;

void Threads::execute(const std::function<void()>& work) const {
  // If the arena is full, oneTBB hands the work to a thread that is inside it.
  comes_before(&work);
  arena_->arena.execute([&work]() LACUNA_TASK_ENTRY {
    comes_after(&work);
    work();
    comes_before(&work);
  });
  comes_after(&work);
}

void Threads::for_each(int64_t count, const std::function<void(int64_t)>& body, bool is_isolated) const {
  const auto loop = [count, &body] {
    // Isolated, so that a failure elsewhere cannot cancel this loop and leave its caller with half-written memory.
    tbb::task_group_context context(tbb::task_group_context::isolated);
    comes_before(&body);
    const auto run_piece = [&body, &context](int64_t piece) LACUNA_TASK_ENTRY {
      comes_after(&body);
      body(piece);
      comes_before(&context);
    };
    tbb::parallel_for(int64_t{0}, count, run_piece, context);
    comes_after(&context);
  };
  execute([&loop, is_isolated] { is_isolated ? tbb::this_task_arena::isolate(loop) : loop(); });
}

}  // namespace lacuna::detail
