// Plain threads that share out loops, for a process that cannot use oneTBB.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

namespace lacuna::detail {

/// Its threads start when they are first needed, and never end. So a Crew must never be destroyed.
class Crew {
 public:
  /// Calls `body` with each of 0 .. count - 1, on the calling thread and at most `threads` - 1 others. Loops may nest,
  /// and may come from several threads at once. If a call throws, the loop ends early and throws the same.
  void for_each(int64_t count, const std::function<void(int64_t)>& body, int threads);

 private:
  struct Loop;
  void serve();

  std::mutex mutex_;
  std::condition_variable loop_opened_;
  std::condition_variable helper_left_;
  /// The loops that have room for another helper.
  std::vector<Loop*> open_;
  int64_t size_ = 0;
};

}  // namespace lacuna::detail
