// Where the time of a step goes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

namespace lacuna {

class Runtime;

namespace detail {
class Timeline;
}

struct ProfileOptions {
  /// How many calls of a Step to record, evaluation included. Recording also stops after the call that brings the
  /// profile to a million timed intervals.
  int64_t steps = 100;
};

/// How much of some work could be done at the same time.
struct Parallelism {
  /// The most that `cores` cores could speed the work up, over one core.
  double most_speedup(int cores) const {
    return work_seconds > 0 ? std::min<double>(cores, work_seconds / critical_path_seconds) : 1;
  }
  /// The speedup that they reach if no core is idle while a piece is ready, and if sharing out the pieces is free.
  double expected_speedup(int cores) const {
    return work_seconds > 0 ? work_seconds / ((work_seconds - critical_path_seconds) / cores + critical_path_seconds)
                            : 1;
  }

  /// The time of all the pieces, added up.
  double work_seconds = 0;
  /// The time of the longest chain of pieces in which each has to wait for the one before.
  double critical_path_seconds = 0;
};

/// Records when and on which thread each node ran, for `PictureOptions::profile` and `io::save_trace`. A Profile is a
/// handle, so a copy refers to the same profile.
class Profile {
 public:
  /// Records the Runtime's next steps as they run. Any earlier Profile of that Runtime stops recording.
  explicit Profile(Runtime& runtime, const ProfileOptions& options = {});

  /// Three tables of at most `rows` rows each: the costliest ops, the costliest source lines, and the nodes that are
  /// longest on the critical path. In the first two, times are added up over the threads, and over any ranks that were
  /// gathered. A gradient counts towards the line that it differentiates.
  std::string describe(int64_t rows = 10) const;
  /// The totals of this rank's recorded steps. It does not matter how many threads ran them. Record at least three,
  /// since a first step has costs of its own.
  Parallelism parallelism() const;

 private:
  friend class detail::Timeline;
  std::shared_ptr<detail::Timeline> timeline_;
};

}  // namespace lacuna
