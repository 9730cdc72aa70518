// `exit` does not destroy local variables. Without a hook, a World in one would never say goodbye, and the other ranks
// would wait for it until the timeout.
#pragma once

#include <functional>

namespace lacuna::detail {

/// Calls a function if the process exits while the hook exists. A forked child is not a rank, and calls no hooks.
///
/// Make a World's transport before its hook. Exit handlers run in reverse order, so the hooks then run before MPI is
/// finalised.
class ExitHook {
 public:
  /// `at_exit` must not throw.
  explicit ExitHook(std::function<void()> at_exit);
  ExitHook(const ExitHook&) = delete;
  ExitHook& operator=(const ExitHook&) = delete;
  ~ExitHook();

 private:
  class Registry;

  std::function<void()> at_exit_;
};

}  // namespace lacuna::detail
