#include "interrupts.h"

#include <lacuna/models/training.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <mutex>

namespace lacuna::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// Like a signal's handler, these belong to the process.
std::atomic<int> received_signal = 0;
std::atomic<Clock::rep> received_tick = 0;

void note_signal(int number) {
  // `timeout` sends its signal twice at once, and so may a shell whose terminal has gone.
  constexpr std::chrono::milliseconds kEcho(200);
  const Clock::duration now = Clock::now().time_since_epoch();
  if (received_signal != number) {
    received_tick = now.count();
    received_signal = number;
  } else if (number != SIGHUP && number != SIGUSR1 && now - Clock::duration(received_tick.load()) > kEcho) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

/// `nohup` has the process ignore SIGHUP.
void handle_warnings(void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGTERM, SIGUSR1}) ::sigaction(number, &action, nullptr);
  struct sigaction hangup {};
  if (::sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) ::sigaction(SIGHUP, &action, nullptr);
}

}  // namespace

void exit_on_warnings() {
  handle_warnings([](int /*number*/) { ::_exit(models::kExitCanGoOn); });
}

void note_warnings() { handle_warnings(note_signal); }

std::optional<std::string> pending_interrupt() {
  static std::once_flag deferred;
  std::call_once(deferred, [] {
    note_warnings();
    std::signal(SIGINT, note_signal);
  });
  const int number = received_signal;
  if (number == 0) return std::nullopt;
  return number == SIGINT ? "SIGINT" : number == SIGTERM ? "SIGTERM" : number == SIGUSR1 ? "SIGUSR1" : "SIGHUP";
}

}  // namespace lacuna::cli
