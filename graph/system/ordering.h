// ThreadSanitizer cannot see into the system's oneTBB. These annotations tell it that a task runs after the code that
// started the task, and before the code that waits for the task. In any other build they do nothing.
#pragma once

#ifdef LACUNA_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
/// Marks a function that must read data from oneTBB before it can call `comes_after`. The function is not checked.
#define LACUNA_TASK_ENTRY __attribute__((no_sanitize("thread")))
#else
#define LACUNA_TASK_ENTRY
#endif

namespace lacuna::detail {

/// Declares that this thread's work so far happens before the code that follows any later `comes_after(token)`.
inline void comes_before([[maybe_unused]] const void* token) {
#ifdef LACUNA_THREAD_SANITIZER
  __tsan_release(const_cast<void*>(token));
#endif
}

inline void comes_after([[maybe_unused]] const void* token) {
#ifdef LACUNA_THREAD_SANITIZER
  __tsan_acquire(const_cast<void*>(token));
#endif
}

}  // namespace lacuna::detail
