// Stopping a long reading of data, as a program that handles Ctrl-C may want to.
#pragma once

#include <functional>

namespace lacuna::io {

/// While it exists, any reading of data that this thread starts calls `check` now and then, on this thread. To stop the
/// reading, `check` throws.
class [[nodiscard]] InterruptCheck {
 public:
  explicit InterruptCheck(std::function<void()> check);
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  ~InterruptCheck();

  /// Calls the `check` of this thread's latest InterruptCheck, if it has one.
  static void run();

 private:
  std::function<void()> check_;
  const InterruptCheck* outer_;
};

}  // namespace lacuna::io
