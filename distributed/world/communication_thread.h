// The thread that runs a step's exchanges, so that the scheduler's threads can go on computing.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace lacuna::detail {

/// Runs work in the order in which it was posted. The thread starts at the first `post`.
class CommunicationThread {
 public:
  ~CommunicationThread() { stop(); }

  /// `work` must not throw.
  void post(std::function<void()> work);
  /// Waits for the posted work to finish, and ends the thread.
  void stop();

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable queue_changed_;
  /// An empty function ends the thread.
  std::deque<std::function<void()>> queue_;
  std::thread thread_;
};

}  // namespace lacuna::detail
