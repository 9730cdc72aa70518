#pragma once

namespace lacuna::detail {

/// Starts loading a cache line that will be needed soon. Use this and not the bare builtin: GCC takes a function that
/// only prefetches for one with no effect, and deletes the calls to it.
[[gnu::always_inline]] inline void prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

}  // namespace lacuna::detail
