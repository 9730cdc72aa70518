// One rank's running statistics.
#pragma once

#include <lacuna/distributed/world.h>

#include <cstdint>

namespace lacuna::detail {

/// Keeps the totals since the World was made, and tells how much of them came after the last `reset`.
class Counters {
 public:
  /// Starts `since_reset` from zero. The totals stay as they are.
  void reset() {
    ++resets_;
    at_reset_ = totals;
  }
  /// The number of calls of `reset` so far. Two ranks' figures cover the same steps only if this number is equal.
  int64_t resets() const { return resets_; }
  distributed::Statistics since_reset() const {
    return {totals.examples - at_reset_.examples, totals.bytes_sent - at_reset_.bytes_sent,
            totals.bytes_received - at_reset_.bytes_received, totals.seconds_waiting - at_reset_.seconds_waiting};
  }

  distributed::Statistics totals;

 private:
  int64_t resets_ = 0;
  distributed::Statistics at_reset_;
};

}  // namespace lacuna::detail
