#include "interrupts.h"

#include <atomic>
#include <csignal>
#include <mutex>

namespace lacuna::cli {
namespace {

/// Like a signal's handler, it belongs to the process.
std::atomic<int> received_signal = 0;

void defer_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int number) { received_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  for (const int number : {SIGINT, SIGTERM}) ::sigaction(number, &action, nullptr);
}

}  // namespace

std::optional<std::string> pending_interrupt() {
  static std::once_flag deferred;
  std::call_once(deferred, defer_interrupts);
  if (received_signal == 0) return std::nullopt;
  return received_signal == SIGINT ? "SIGINT" : "SIGTERM";
}

}  // namespace lacuna::cli
