#include <lacuna/io/interrupt.h>

#include <utility>

namespace lacuna::io {
namespace {

thread_local const InterruptCheck* latest_check = nullptr;

}  // namespace

InterruptCheck::InterruptCheck(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(latest_check, this)) {}

InterruptCheck::~InterruptCheck() { latest_check = outer_; }

void InterruptCheck::run() {
  if (latest_check != nullptr) latest_check->check_();
}

}  // namespace lacuna::io
