#include "graph/system/fork.h"

#include <pthread.h>

namespace lacuna::detail {
namespace {

/// Each NoFork is a reader, and a fork is the writer. glibc lets readers pass a waiting writer, so readers may nest.
pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;

// The lock knows its writer by a thread id that the child does not have, so the child gets a new lock.
[[maybe_unused]] const int fork_lock_handlers = pthread_atfork(
    []() noexcept { pthread_rwlock_wrlock(&fork_lock); }, []() noexcept { pthread_rwlock_unlock(&fork_lock); },
    []() noexcept { pthread_rwlock_init(&fork_lock, nullptr); });

}  // namespace

NoFork::NoFork() { pthread_rwlock_rdlock(&fork_lock); }
NoFork::~NoFork() { pthread_rwlock_unlock(&fork_lock); }

}  // namespace lacuna::detail
