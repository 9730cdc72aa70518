// Moving bytes between ranks. Everything above it is the same for MPI and for the ranks-as-threads of the tests.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace lacuna::detail {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// How long nothing has happened. Time in which this process was itself stopped does not count: it must not wake up and
/// blame the others.
class IdleTimer {
 public:
  void reset() { *this = {}; }
  Clock::duration elapsed() {
    constexpr Clock::duration kLongestTurn = std::chrono::milliseconds(200);
    const Clock::time_point now = Clock::now();
    return total_ += std::min(now - std::exchange(asked_, now), kLongestTurn);
  }
  bool is_past(double seconds) { return std::chrono::duration<double>(elapsed()).count() > seconds; }

 private:
  Clock::time_point asked_ = Clock::now();
  Clock::duration total_{};
};

/// Messages between two ranks keep their order within a tag.
enum class Tag { DATA, NOTICE, CODED };

inline constexpr int kAnyRank = -1;

/// No call blocks but `idle`. One thread at a time uses it.
class Transport {
 public:
  using Request = uint64_t;
  struct Arrival {
    int from = 0;
    int64_t bytes = 0;
  };

  virtual ~Transport() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// True if the job goes on when a rank dies. A transfer with a dead rank then never finishes.
  virtual bool outlives_ranks() const = 0;
  /// Whether it may be used while the program is outside the library.
  virtual bool may_run_in_background() const = 0;

  /// Fewer than 2^31 bytes, which must stay as they are until the request has finished.
  virtual Request send(int to, Tag tag, std::span<const std::byte> bytes) = 0;
  /// The next message from that rank, if it has begun to arrive.
  virtual std::optional<Arrival> probe(int from, Tag tag) = 0;
  /// Takes the message that `probe` has just found.
  virtual Request receive(int from, Tag tag, std::span<std::byte> bytes) = 0;
  /// True once, after which the request is gone.
  virtual bool finished(Request& request) = 0;

  /// Gives the core away for a moment. Nothing has happened for `idle_timer`.
  virtual void idle(Clock::duration idle_time) = 0;
  /// After a failure: requests may never finish, and their memory is in `buffers`.
  virtual void abandon(std::shared_ptr<void> buffers) = 0;
};

}  // namespace lacuna::detail
