#include "io/mapping.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <future>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

namespace lacuna::io {
namespace {

/// The kernel sends it to the watching thread alone. A process ignores this signal by default.
constexpr int kLeaseSignal = SIGURG;

/// The process's mappings, and one thread that sleeps until somebody wants to write to a mapped file.
class Leases {
 public:
  /// It is never destroyed, because its thread runs until the process ends.
  static Leases& of_process() {
    static Leases& leases = *new Leases;
    return leases;
  }

  /// Returns false if the file is open for writing already.
  bool add(std::span<std::byte> pages, int descriptor) {
    const std::lock_guard lock(mutex_);
    Mapping& mapping = mappings_[pages.data()];
    mapping.pages = pages;
    return take_lease(mapping, descriptor);
  }

  void remove(std::byte* start) {
    const std::lock_guard lock(mutex_);
    give_up_lease(mappings_.at(start));
    mappings_.erase(start);
  }

 private:
  struct Mapping {
    std::span<std::byte> pages;
    Descriptor lease;
  };

  Leases() {
    ::pthread_atfork([] { of_process().mutex_.lock(); }, [] { of_process().mutex_.unlock(); },
                     [] { of_process().go_on_in_child(); });
  }

  /// A forked child has the mappings, but the thread and the leases are its parent's.
  void go_on_in_child() {
    watcher_ = 0;
    for (auto& [start, mapping] : mappings_) {
      if (mapping.lease && !take_lease(mapping, mapping.lease.get())) copy_pages(mapping.pages);
    }
    mutex_.unlock();
  }

  bool take_lease(Mapping& mapping, int descriptor) {
    // A lease belongs to an opening of the file, so each mapping opens the file again.
    mapping.lease.reset(::open(fmt::format("/proc/self/fd/{}", descriptor).c_str(), O_RDONLY | O_CLOEXEC));
    if (watcher_ == 0) start_watcher();
    const int lease = mapping.lease.get();
    const f_owner_ex owner{F_OWNER_TID, watcher_};
    const bool can_hear =
        watcher_ != 0 && ::fcntl(lease, F_SETSIG, kLeaseSignal) == 0 && ::fcntl(lease, F_SETOWN_EX, &owner) == 0;
    if (can_hear && ::fcntl(lease, F_SETLEASE, F_RDLCK) == 0) return true;
    const bool is_being_written = can_hear && errno == EAGAIN && !is_on_nfs(lease);
    mapping.lease.reset(-1);
    return !is_being_written;
  }

  /// NFS gives the error of a file that is being written whenever its server has not delegated the file.
  static bool is_on_nfs(int descriptor) {
    struct statfs status {};
    return ::fstatfs(descriptor, &status) == 0 && status.f_type == NFS_SUPER_MAGIC;
  }

  static void give_up_lease(Mapping& mapping) {
    if (mapping.lease) ::fcntl(mapping.lease.get(), F_SETLEASE, F_UNLCK);
    mapping.lease.reset(-1);
  }

  /// The copy takes the pages' place in one step, so other threads go on reading them.
  static void copy_pages(std::span<std::byte> pages) {
    void* const copy = ::mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) return;
    std::memcpy(copy, pages.data(), pages.size());
    if (::mremap(copy, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) == MAP_FAILED)
      ::munmap(copy, pages.size());
  }

  void start_watcher() {
    // The thread inherits the mask, and so takes none of the program's signals.
    sigset_t all, before;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      std::promise<pid_t> promise;
      std::future<pid_t> started = promise.get_future();
      std::thread([this, id = std::move(promise)]() mutable {
        id.set_value(::gettid());
        watch();
      }).detach();
      watcher_ = started.get();
    } catch (const std::system_error&) {
      // A process that may start no more threads can still serve.
    }
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  [[noreturn]] void watch() {
    sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, kLeaseSignal);
    while (true) {
      ::sigwaitinfo(&signals, nullptr);
      const std::lock_guard lock(mutex_);
      for (auto& [start, mapping] : mappings_) {
        if (!mapping.lease || ::fcntl(mapping.lease.get(), F_GETLEASE) == F_RDLCK) continue;
        copy_pages(mapping.pages);
        give_up_lease(mapping);
      }
    }
  }

  std::mutex mutex_;
  std::map<std::byte*, Mapping> mappings_;
  pid_t watcher_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> map_file(const InputFile& file) {
  const size_t length = file.size();
  const auto map = [&](void* at, int flags, int descriptor) {
    void* const start = ::mmap(at, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE | flags, descriptor, 0);
    if (start == MAP_FAILED) file.fail("cannot map it into memory: " + std::generic_category().message(errno));
    return std::span(static_cast<std::byte*>(start), length);
  };
  const std::span<std::byte> pages = map(nullptr, 0, file.descriptor());
  const bool can_share = Leases::of_process().add(pages, file.descriptor());
  std::shared_ptr<std::byte> owner(pages.data(), [length](std::byte* start) {
    Leases::of_process().remove(start);
    ::munmap(start, length);
  });
  if (!can_share) file.read_at(0, map(pages.data(), MAP_ANONYMOUS | MAP_FIXED, -1));
  return owner;
}

}  // namespace lacuna::io
