#include "graph/system/threads.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <pthread.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>
#include <tbb/task_scheduler_observer.h>

#include <array>
#include <atomic>
#include <optional>
#include <utility>

#include "graph/system/crew.h"
#include "graph/system/effort.h"
#include "graph/system/float_mode.h"
#include "graph/system/limits.h"
#include "graph/system/ordering.h"

namespace lacuna::detail {
namespace {

std::atomic<bool> has_started_tbb = false;
/// Null where oneTBB can be used. Each fork makes a new Crew over the old one, whose threads it has left behind.
Crew* crew = nullptr;
alignas(Crew) std::array<std::byte, sizeof(Crew)> crew_memory;
[[maybe_unused]] const int crew_handler = pthread_atfork(nullptr, nullptr, []() noexcept {
  if (has_started_tbb) crew = new (crew_memory.data()) Crew;
});

/// Does for a Crew what entering an arena does: sets this thread's floating-point mode, and its loops' threads.
class [[nodiscard]] InCrew {
 public:
  explicit InCrew(int count) : outer_(std::exchange(threads, count)) {}
  InCrew(const InCrew&) = delete;
  InCrew& operator=(const InCrew&) = delete;
  ~InCrew() { threads = outer_; }

  static inline thread_local int threads = 1;

 private:
  int outer_;
  FloatMode mode_;
};

void share_out(int64_t count, const Piece& body, bool is_isolated) {
  if (!can_use_tbb()) {
    const auto run_piece = [&body, threads = InCrew::threads](int64_t piece) {
      const InCrew inside(threads);
      body(piece);
    };
    return crew->for_each(count, run_piece, InCrew::threads);
  }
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
  is_isolated ? tbb::this_task_arena::isolate(loop) : loop();
}

}  // namespace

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

void Threads::EndArena::operator()(Arena* arena) const {
  if (can_use_tbb()) delete arena;
}

Threads::Threads(int count) : count_(count == 0 ? default_thread_count() : count) {
  if (count < 0 || count > kMostThreads) {
    throw Error(fmt::format("threads must be from 1 to {}, or 0 for one a core, not {}", kMostThreads, count));
  }
  if (!can_use_tbb()) return;
  has_started_tbb = true;
  arena_.reset(new Arena);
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
  if (!can_use_tbb()) {
    const InCrew inside(count_);
    return work();
  }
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
  const auto loop = [&] { parallel_for(count, body, is_isolated); };
  execute(std::cref(loop));
}

int current_thread_count() { return can_use_tbb() ? tbb::this_task_arena::max_concurrency() : InCrew::threads; }

void parallel_for(int64_t count, const std::function<void(int64_t)>& body, bool is_isolated) {
  as_parallel_pieces(body, [&](const Piece& piece) { share_out(count, piece, is_isolated); });
}

bool can_use_tbb() { return crew == nullptr; }

}  // namespace lacuna::detail
