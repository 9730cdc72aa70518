#include "graph/system/crew.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>

#include "graph/system/limits.h"

namespace lacuna::detail {

struct Crew::Loop {
  void take_pieces() {
    try {
      for (int64_t piece = next++; piece < count && !has_failed; piece = next++) body(piece);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  }

  int64_t count;
  const std::function<void(int64_t)>& body;
  // The Crew's mutex guards these two.
  int64_t free_places;
  int helpers = 0;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure{};
};

void Crew::for_each(int64_t count, const std::function<void(int64_t)>& body, int threads) {
  const int64_t wanted = std::min<int64_t>(count, threads) - 1;
  Loop loop{count, body, wanted};
  if (wanted > 0) {
    const std::lock_guard lock(mutex_);
    for (; size_ < wanted; ++size_) std::thread(&Crew::serve, this).detach();
    open_.push_back(&loop);
    loop_opened_.notify_one();
  }
  loop.take_pieces();
  if (wanted > 0) {
    std::unique_lock lock(mutex_);
    std::erase(open_, &loop);
    helper_left_.wait(lock, [&] { return loop.helpers == 0; });
  }
  if (loop.failure) std::rethrow_exception(loop.failure);
}

void Crew::serve() {
  spread_over_given_cores();
  for (std::unique_lock lock(mutex_);;) {
    loop_opened_.wait(lock, [this] { return !open_.empty(); });
    Loop& loop = *open_.back();
    ++loop.helpers;
    if (--loop.free_places == 0) open_.pop_back();
    // Each helper wakes the next, so that a short loop wakes few.
    if (!open_.empty()) loop_opened_.notify_one();
    lock.unlock();
    loop.take_pieces();
    lock.lock();
    std::erase(open_, &loop);
    if (--loop.helpers == 0) helper_left_.notify_all();
  }
}

}  // namespace lacuna::detail
