#include "graph/system/per_thread.h"

#include <pthread.h>

#include <algorithm>
#include <set>
#include <span>

#include "graph/system/fork.h"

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

/// All the locks that exist.
struct ReadWriteLock::Registry {
  static void list(ReadWriteLock* lock, bool exists) {
    const NoFork no_fork;
    const std::lock_guard one_at_a_time(mutex);
    if (locks == nullptr) locks = new std::set<ReadWriteLock*>;
    exists ? static_cast<void>(locks->insert(lock)) : static_cast<void>(locks->erase(lock));
  }

  static void forget_readers() noexcept {
    if (locks == nullptr) return;
    for (ReadWriteLock* const lock : *locks) {
      for (Readers& readers : std::span(lock->readers_).first(thread_slots_used())) readers.count = 0;
      std::construct_at(&lock->mutex_);
      std::construct_at(&lock->changed_);
    }
  }

  static inline std::mutex mutex;
  /// Never destroyed, since a lock may be in a global variable.
  static inline std::set<ReadWriteLock*>* locks = nullptr;
  static inline const int handler = pthread_atfork(nullptr, nullptr, forget_readers);
};

ReadWriteLock::ReadWriteLock() { Registry::list(this, true); }
ReadWriteLock::~ReadWriteLock() { Registry::list(this, false); }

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
