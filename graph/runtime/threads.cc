#include "graph/runtime/threads.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <optional>

namespace lacuna::detail {

struct Threads::Arena {
  std::optional<tbb::global_control> more_than_cores;
  tbb::task_arena arena;
};

Threads::Threads(int count)
    : count_(count == 0 ? tbb::info::default_concurrency() : count), arena_(std::make_unique<Arena>()) {
  constexpr int kMostThreads = 1024;
  if (count < 0 || count > kMostThreads) {
    throw Error(fmt::format("threads must be from 1 to {}, or 0 for one a core, not {}", kMostThreads, count));
  }
  // TBB would otherwise give an arena no more threads than there are cores.
  if (count_ > tbb::info::default_concurrency()) {
    arena_->more_than_cores.emplace(tbb::global_control::max_allowed_parallelism, count_);
  }
  arena_->arena.initialize(count_);
}

Threads& Threads::operator=(Threads&&) noexcept = default;
Threads::~Threads() = default;

void Threads::execute(const std::function<void()>& work) const { arena_->arena.execute(work); }

void for_each_in_parallel(int64_t count, const std::function<void(int64_t)>& body) {
  // Isolated, so that a failure elsewhere cannot cancel this loop and leave its caller with half-written memory.
  tbb::task_group_context context(tbb::task_group_context::isolated);
  tbb::parallel_for(int64_t{0}, count, body, context);
}

}  // namespace lacuna::detail
