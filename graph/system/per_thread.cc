#include "graph/system/per_thread.h"

#include <algorithm>
#include <span>

namespace lacuna::detail {
namespace {

/// Like the threads that it counts, it belongs to the process.
std::atomic<size_t> threads_seen = 0;

}  // namespace

size_t thread_slot() {
  thread_local const size_t slot = threads_seen++ % kThreadSlots;
  return slot;
}

size_t thread_slots_used() { return std::min(threads_seen.load(), kThreadSlots); }

// A reader announces itself and then looks for a writer, and a writer does the opposite. Both are sequentially
// consistent, so at least one of the two sees the other.

void ReadWriteLock::lock_shared() {
  std::atomic<int>& count = readers_[thread_slot()].count;
  for (++count; has_writer_; ++count) {
    unlock_shared();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !has_writer_; });
  }
}

void ReadWriteLock::unlock_shared() {
  --readers_[thread_slot()].count;
  if (!has_writer_) return;
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void ReadWriteLock::lock() {
  has_writer_ = true;
  for (const Readers& readers : std::span(readers_).first(thread_slots_used())) {
    if (readers.count == 0) continue;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return readers.count == 0; });
  }
}

void ReadWriteLock::unlock() {
  const std::lock_guard lock(mutex_);
  has_writer_ = false;
  changed_.notify_all();
}

}  // namespace lacuna::detail
