// The threads of one Runtime: an arena of oneTBB or, after a fork, some threads of a Crew.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace lacuna::detail {

inline constexpr int kMostThreads = 1024;

class Threads {
 public:
  /// Zero means `default_thread_count()`.
  explicit Threads(int count);
  Threads& operator=(Threads&&) noexcept;
  ~Threads();

  int count() const { return count_; }
  /// Runs `work` and waits for it. The parallel code in `work` runs on these threads, of which the caller becomes one
  /// if there is room.
  void execute(const std::function<void()>& work) const;
  /// Calls `body` with each of 0 .. count - 1, in parallel on these threads. While it waits for the last calls,
  /// the caller takes up other work, unless it `is_isolated`.
  void for_each(int64_t count, const std::function<void(int64_t)>& body, bool is_isolated = false) const;

 private:
  struct Arena;
  struct EndArena {
    void operator()(Arena* arena) const;
  };
  int count_;
  std::unique_ptr<Arena, EndArena> arena_;
};

// These two are for work that `Threads::execute` is running, and refer to those Threads.
int current_thread_count();
/// As `Threads::for_each`.
void parallel_for(int64_t count, const std::function<void(int64_t)>& body, bool is_isolated = false);

/// False in a process that was forked after any Threads had been made. oneTBB's threads are gone there, and the locks
/// that they held stay locked. Nothing can start oneTBB afresh: `tbb::finalize` fails while an arena exists, or while
/// another thread that has used oneTBB is alive. All that this header declares still works, but any other use of
/// oneTBB must ask first.
bool can_use_tbb();

}  // namespace lacuna::detail
