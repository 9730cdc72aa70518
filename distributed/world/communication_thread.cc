#include "distributed/world/communication_thread.h"

#include <utility>

#include "graph/profile/timeline.h"
#include "graph/system/limits.h"

namespace lacuna::detail {

void CommunicationThread::post(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread(&CommunicationThread::serve, this);
  queue_.push_back(std::move(work));
  queue_changed_.notify_one();
}

void CommunicationThread::stop() {
  if (!thread_.joinable()) return;
  post({});
  thread_.join();
}

void CommunicationThread::serve() {
  become_communication_thread();
  spread_over_given_cores();
  while (true) {
    std::unique_lock lock(mutex_);
    queue_changed_.wait(lock, [this] { return !queue_.empty(); });
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (!work) return;
    work();
  }
}

}  // namespace lacuna::detail
