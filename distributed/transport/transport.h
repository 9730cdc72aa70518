// Moving bytes between ranks. All code above the Transport is the same for MPI and for the tests, whose ranks are
// threads.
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

/// Measures how long nothing has happened. Time in which this process was itself stopped does not count. Otherwise the
/// process would wake up and blame the other ranks for the silence.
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

/// Messages between two ranks keep their order within a tag. `Link::new_tag` gives out those from FIRST_FREE on.
enum class Tag : int { DATA, NOTICE, CODED, FIRST_FREE };

inline constexpr int kAnyRank = -1;

/// Only `idle` blocks. Only one thread at a time may use a Transport.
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
  /// From now on, the process exits normally even if other ranks are lost just before. It needs `outlives_ranks`.
  virtual void tolerate_losses() {}
  /// Whether a background thread may use the transport while the program is outside the library.
  virtual bool may_run_in_background() const = 0;

  /// Starts sending fewer than 2^31 bytes. The bytes must not change until the request has finished.
  virtual Request send(int to, Tag tag, std::span<const std::byte> bytes) = 0;
  /// Describes the next message from that rank, if the message has begun to arrive.
  virtual std::optional<Arrival> probe(int from, Tag tag) = 0;
  /// Takes the message that `probe` has just found.
  virtual Request receive(int from, Tag tag, std::span<std::byte> bytes) = 0;
  /// Returns true once the request has finished. The request is then gone, and must not be passed again.
  virtual bool finished(Request& request) = 0;

  /// Gives the core away for a moment. `idle_time` is how long nothing has happened.
  virtual void idle(Clock::duration idle_time) = 0;
  /// Called after a failure, when requests may never finish. The transport keeps `buffers`, which holds their memory.
  virtual void abandon(std::shared_ptr<void> buffers) = 0;
};

}  // namespace lacuna::detail
