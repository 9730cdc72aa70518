// A Runtime's share of oneTBB.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace lacuna::detail {

class Threads {
 public:
  /// Zero means `default_thread_count()`.
  explicit Threads(int count);
  Threads& operator=(Threads&&) noexcept;
  ~Threads();

  int count() const { return count_; }
  /// Runs `work` on the calling thread, with this many threads for the parallel code in it.
  void execute(const std::function<void()>& work) const;

 private:
  struct Arena;
  int count_;
  std::unique_ptr<Arena> arena_;
};

/// Calls `body` with each of 0 .. count - 1, in parallel. For use inside `Threads::execute`.
void for_each_in_parallel(int64_t count, const std::function<void(int64_t)>& body);

}  // namespace lacuna::detail
