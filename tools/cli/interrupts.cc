#include "tools/cli/interrupts.h"

#include <atomic>
#include <csignal>

namespace lacuna::cli {
namespace {

/// Like a signal's handler, it belongs to the process.
std::atomic<int> received_signal = 0;

}  // namespace

void defer_interrupts() {
  struct sigaction action {};
  action.sa_handler = [](int number) { received_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  for (const int number : {SIGINT, SIGTERM}) ::sigaction(number, &action, nullptr);
}

const char* pending_interrupt() {
  return received_signal == 0 ? nullptr : received_signal == SIGINT ? "SIGINT" : "SIGTERM";
}

}  // namespace lacuna::cli
