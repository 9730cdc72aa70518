// Deadlines for the waits that cannot be given up: a call that stays inside MPI, and a process that is frozen as it
// exits. All that such a deadline can do is end the process, after which the launcher ends the job.
#pragma once

#include <string_view>

namespace lacuna::detail {

/// Marks a call that must return. If this object still exists a few seconds after the timeout, the process is ended.
/// One thread at a time may make these objects, and doing so costs a few stores.
class [[nodiscard]] WatchedCall {
 public:
  /// `problem` must be a string literal. The error message is `problem` followed by " within the timeout".
  WatchedCall(const char* problem, double timeout_seconds);
  WatchedCall(const WatchedCall&) = delete;
  WatchedCall& operator=(const WatchedCall&) = delete;
  ~WatchedCall();

 private:
  const char* outer_problem_;
};

/// From now on, the kernel kills this process if it is stopped for longer than the timeout. Once the process has sent
/// its last message, no other rank would notice that it is stopped, and the launcher would wait for ever.
void die_if_frozen(double timeout_seconds);

/// Prints the cause, and exits with status 1 without running destructors.
[[noreturn]] void end_process(std::string_view cause);

}  // namespace lacuna::detail
