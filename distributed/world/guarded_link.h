// A World's Link, behind a lock and a guard that turns one rank's exception into a failure of the whole job.
#pragma once

#include <lacuna/distributed/world.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "distributed/transport/link.h"
#include "distributed/world/job.h"

namespace lacuna::detail {

/// Any thread may call these functions. They take turns at one lock, so none may be called from inside another.
class GuardedLink {
 public:
  using Work = std::function<void(Link&)>;

  /// With no transport, the rank is alone.
  GuardedLink(std::unique_ptr<Transport> transport, const LinkOptions& options)
      : link_(std::move(transport), options) {}
  /// It shares the lock of `processes`.
  GuardedLink(GuardedLink& processes, Carrier& carrier) : mutex_(processes.mutex_), link_(processes.link_, carrier) {}

  int rank() const { return link_.rank(); }
  int size() const { return link_.size(); }

  /// Runs a collective on the calling thread. Every rank must pass the same signature. If the collective throws, the
  /// World has failed: the other ranks are told, and this call throws the Error that they will throw.
  void run(const CallSignature& signature, const Work& collective);
  /// Like `run`, for traffic that is not a collective, such as that between a coordinator and one worker.
  void run_guarded(const Work& work);
  /// True while the calling thread is inside `run` or `run_guarded`, even if a signal handler has interrupted it there.
  static bool is_in_call();

  /// Calls `work` under the lock, but without the guard. It runs even after a failure, and its exceptions pass through.
  template <class Function>
  auto locked(const Function& work) {
    const std::lock_guard lock(mutex_);
    return work(link_);
  }
  /// Like `locked`, but does nothing if another thread holds the lock.
  void if_unlocked(const Work& work);

  /// Tells the other ranks that this one cannot go on, and throws the Error that they will throw.
  [[noreturn]] void fail(std::string_view cause);
  /// Calls `finish`, if there is one, and then `Link::leave(in_use)`. An Error from `finish` fails the job, and is
  /// returned instead of thrown.
  JobEnd leave(const Work& finish = {}, std::shared_ptr<void> in_use = {});

  // The link counts its own bytes. A step adds these two figures.
  void count_examples(int64_t examples);
  void count_wait(double seconds);

 private:
  std::mutex own_mutex_;
  std::mutex& mutex_ = own_mutex_;
  Link link_;
};

}  // namespace lacuna::detail
