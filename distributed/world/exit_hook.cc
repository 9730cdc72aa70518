#include "distributed/world/exit_hook.h"

#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

namespace lacuna::detail {

class ExitHook::Registry {
 public:
  /// Never destroyed, since a World in a global variable may outlive every other static object.
  static Registry& instance() {
    static auto* const registry = (std::atexit([] { instance().call_all(); }), new Registry);
    return *registry;
  }

  void add(const ExitHook* hook) {
    const std::lock_guard lock(mutex_);
    // A World of groups must leave before the World that it was made of.
    hooks_.insert(hooks_.begin(), hook);
  }

  void remove(const ExitHook* hook) {
    const std::lock_guard lock(mutex_);
    std::erase(hooks_, hook);
  }

 private:
  void call_all() {
    if (getpid() != process_) return;
    const std::lock_guard lock(mutex_);
    for (const ExitHook* hook : hooks_) hook->at_exit_();
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::vector<const ExitHook*> hooks_;
};

ExitHook::ExitHook(std::function<void()> at_exit) : at_exit_(std::move(at_exit)) { Registry::instance().add(this); }

ExitHook::~ExitHook() { Registry::instance().remove(this); }

}  // namespace lacuna::detail
