#include "distributed/transport/watchdog.h"

#include <fmt/format.h>

#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "distributed/transport/transport.h"

namespace lacuna::detail {
namespace {

/// Starting MPI takes a while in itself. This also lets a frozen rank die first, so that the launcher names that one.
constexpr double kGraceSeconds = 5;

/// It has no destructor, and its thread runs until the process is gone.
class Watchdog {
 public:
  static Watchdog& instance() {
    static Watchdog watchdog;
    return watchdog;
  }

  const char* enter(const char* problem, double timeout_seconds) {
    timeout_seconds_.store(timeout_seconds, std::memory_order_relaxed);
    calls_.store(calls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return problem_.exchange(problem, std::memory_order_relaxed);
  }
  void leave(const char* outer_problem) { problem_.store(outer_problem, std::memory_order_relaxed); }

  void arm(double seconds) {
    constexpr double kYear = 3e7;
    sigevent kill{};
    kill.sigev_notify = SIGEV_SIGNAL;
    kill.sigev_signo = SIGKILL;
    if (timer_create(CLOCK_MONOTONIC, &kill, &kill_timer_) != 0) return;
    kill_seconds_ = std::lround(std::min(seconds, kYear)) + 2;
    put_off_the_kill();
  }

 private:
  Watchdog() { std::thread(&Watchdog::watch, this).detach(); }

  void put_off_the_kill() const {
    const itimerspec when{.it_interval = {}, .it_value = {kill_seconds_, 0}};
    if (when.it_value.tv_sec > 0) timer_settime(kill_timer_, 0, &when, nullptr);
  }

  [[noreturn]] void watch() const {
    IdleTimer stuck;
    for (uint64_t seen = 0;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      put_off_the_kill();
      const char* const problem = problem_;
      const uint64_t calls = calls_;
      if (std::exchange(seen, calls) != calls || problem == nullptr) {
        stuck.reset();
      } else if (stuck.is_past(timeout_seconds_ + kGraceSeconds)) {
        end_process(fmt::format("{} within the timeout of {} seconds", problem, timeout_seconds_.load()));
      }
    }
  }

  /// Null between calls.
  std::atomic<const char*> problem_ = nullptr;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<double> timeout_seconds_ = 0;
  timer_t kill_timer_{};
  /// Zero until the timer is armed.
  std::atomic<time_t> kill_seconds_ = 0;
};

}  // namespace

WatchedCall::WatchedCall(const char* problem, double timeout_seconds)
    : outer_problem_(Watchdog::instance().enter(problem, timeout_seconds)) {}

WatchedCall::~WatchedCall() { Watchdog::instance().leave(outer_problem_); }

void die_if_frozen(double timeout_seconds) { Watchdog::instance().arm(timeout_seconds); }

void end_process(std::string_view cause) {
  std::fputs(fmt::format("lacuna: {}\n", cause).c_str(), stderr);
  std::fflush(stdout);
  std::_Exit(1);
}

}  // namespace lacuna::detail
