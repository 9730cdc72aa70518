// ThreadSanitizer cannot see into the system's oneTBB, so these tell it how oneTBB orders a task after the code that
// started it, and before the code that waits for it. In any other build they are empty.
#pragma once

#ifdef LACUNA_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
/// For a function that reads what oneTBB has handed it, before it can say what it comes after.
#define LACUNA_TASK_ENTRY __attribute__((no_sanitize("thread")))
#else
#define LACUNA_TASK_ENTRY
#endif

namespace lacuna::detail {

/// What this thread has done so far comes before what follows any later `comes_after(token)`.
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
