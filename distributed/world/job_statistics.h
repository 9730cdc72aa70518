// What the ranks did in some stretch of a program, for a report.
#pragma once

#include <lacuna/distributed/world.h>

#include <cstdint>
#include <vector>

namespace lacuna::detail {

/// A summary of some durations, enough to fit a shifted exponential distribution to them. For an unfinished duration,
/// only a lower bound is known.
struct Durations {
  void add(double seconds) {
    ++finished;
    total += seconds;
    squares += seconds * seconds;
  }
  void add_unfinished(double seconds_so_far) {
    ++unfinished;
    unfinished_total += seconds_so_far;
  }

  int64_t finished = 0;
  double total = 0;
  double squares = 0;
  int64_t unfinished = 0;
  double unfinished_total = 0;
};

struct JobStatistics {
  /// By rank.
  std::vector<distributed::Statistics> ranks{};

  // The rest is for coded steps.
  std::vector<int64_t> late_steps{};
  int64_t steps = 0;
  /// A worker's time to compute its subsets' gradients, and the rest of the time until its reply was in.
  Durations computing{};
  Durations replying{};
  /// The total bytes of the replies that came in time, and the total bytes of the sums.
  int64_t reply_bytes = 0;
  int64_t sum_bytes = 0;
};

}  // namespace lacuna::detail
