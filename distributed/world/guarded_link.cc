#include "distributed/world/guarded_link.h"

#include <lacuna/graph/error.h>

#include <exception>

#include "graph/profile/timeline.h"
#include "graph/system/float_mode.h"

namespace lacuna::detail {
namespace {

thread_local bool thread_is_in_call = false;

struct [[nodiscard]] InCall {
  InCall() { thread_is_in_call = true; }
  ~InCall() { thread_is_in_call = false; }
};

}  // namespace

bool GuardedLink::is_in_call() { return thread_is_in_call; }

void GuardedLink::run_guarded(const Work& work) {
  const InCall in_call;
  const std::lock_guard lock(mutex_);
  const FloatMode mode;
  try {
    if (link_.liveness().failure()) link_.liveness().throw_failure();
    if (link_.liveness().has_left()) throw Error("this World was used after the process had begun to exit");
    const Clock::time_point start = Clock::now();
    work(link_);
    // Time on the communication thread may overlap computation. The scheduler counts the part that a step waits for.
    if (!is_communication_thread()) link_.counters().totals.seconds_waiting += seconds_since(start);
  } catch (const distributed::LeftBehindError&) {
    throw;
  } catch (const distributed::StragglerError& error) {
    link_.liveness().announce_failure(error.what());
    throw distributed::StragglerError(*link_.liveness().failure());
  } catch (const std::exception& error) {
    link_.liveness().announce_failure(error.what());
    link_.liveness().throw_failure();
  }
}

void GuardedLink::run(const CallSignature& signature, const Work& collective) {
  run_guarded([&](Link& link) {
    link.begin(signature);
    collective(link);
    link.end();
  });
}

void GuardedLink::if_unlocked(const Work& work) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) work(link_);
}

void GuardedLink::fail(std::string_view cause) {
  const std::lock_guard lock(mutex_);
  link_.liveness().announce_failure(cause);
  link_.liveness().throw_failure();
}

JobEnd GuardedLink::leave(const Work& finish, std::shared_ptr<void> in_use) {
  const std::lock_guard lock(mutex_);
  try {
    if (finish) finish(link_);
  } catch (const Error& error) {
    link_.liveness().announce_failure(error.what());
  }
  link_.leave(std::move(in_use));
  return {link_.liveness().failure(), link_.liveness().has_left(0)};
}

void GuardedLink::count_examples(int64_t examples) {
  const std::lock_guard lock(mutex_);
  link_.counters().totals.examples += examples;
}

void GuardedLink::count_wait(double seconds) {
  const std::lock_guard lock(mutex_);
  link_.counters().totals.seconds_waiting += seconds;
}

}  // namespace lacuna::detail
