// Data that many threads use at once without writing to the same cache line.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include "graph/system/buffer.h"

namespace lacuna::detail {

inline constexpr size_t kThreadSlots = 128;

/// The calling thread's number, below kThreadSlots. Numbers are handed out in turn, so two threads may have the same.
size_t thread_slot();
/// Every number that `thread_slot` has returned is below this.
size_t thread_slots_used();

/// A lock for many readers or one writer. Each reader counts itself in its thread's own cache line, so readers do not
/// slow each other down as they would on a std::shared_mutex. A waiting writer keeps new readers out. A forked child
/// forgets the readers that the fork left behind.
class ReadWriteLock {
 public:
  ReadWriteLock();
  ~ReadWriteLock();

  void lock_shared();
  void unlock_shared();
  /// The caller makes sure that there is only one writer at a time.
  void lock();
  void unlock();

 private:
  struct Registry;
  struct alignas(kCacheLine) Readers {
    std::atomic<int> count = 0;
  };
  std::array<Readers, kThreadSlots> readers_;
  std::atomic<bool> has_writer_ = false;
  /// These two are only for sleeping.
  std::mutex mutex_;
  std::condition_variable changed_;
};

/// Keeps objects, such as working memory, for the next call to use again. A Pool holds about as many objects as have
/// been in use at once. A thread gets back the object that it used last.
template <class T>
class Pool {
 public:
  /// Gives the object back to the pool when it is destroyed.
  class Loan {
   public:
    Loan(Pool& pool, std::unique_ptr<T> object) : pool_(pool), object_(std::move(object)) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() { pool_.put_back(std::move(object_)); }

    T& operator*() const { return *object_; }
    T* operator->() const { return object_.get(); }

   private:
    Pool& pool_;
    std::unique_ptr<T> object_;
  };

  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (Place& place : places_) delete place.idle.load();
  }

  /// An idle object or, if there is none, a new one made from `arguments`.
  template <class... Arguments>
  Loan borrow(Arguments&&... arguments) {
    const size_t own = thread_slot();
    for (size_t i = 0, count = thread_slots_used(); i < count; ++i) {
      std::atomic<T*>& idle = places_[(own + i) % count].idle;
      if (idle.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* const object = idle.exchange(nullptr)) return {*this, std::unique_ptr<T>(object)};
    }
    return {*this, std::make_unique<T>(std::forward<Arguments>(arguments)...)};
  }

 private:
  struct alignas(kCacheLine) Place {
    std::atomic<T*> idle = nullptr;
  };

  /// If a thread with the same slot has left an object there, that object is destroyed.
  void put_back(std::unique_ptr<T> object) { delete places_[thread_slot()].idle.exchange(object.release()); }

  std::array<Place, kThreadSlots> places_;
};

}  // namespace lacuna::detail
