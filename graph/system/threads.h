// The threads of one Runtime: an arena of oneTBB.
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
  int count_;
  std::unique_ptr<Arena> arena_;
};

}  // namespace lacuna::detail
