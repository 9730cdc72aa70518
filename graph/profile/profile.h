// Where the time of a step goes.
#pragma once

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

/// Records when and on which thread each node ran, for `PictureOptions::profile` and `io::save_trace`. A Profile is a
/// handle, so a copy refers to the same profile.
class Profile {
 public:
  /// Records the Runtime's next steps as they run. Any earlier Profile of that Runtime stops recording.
  explicit Profile(Runtime& runtime, const ProfileOptions& options = {});

  /// Two tables of at most `rows` rows each: the costliest ops and the costliest source lines. Times are added up over
  /// the threads, and over any ranks that were gathered. A gradient counts towards the line that it differentiates.
  std::string describe(int64_t rows = 10) const;

 private:
  friend class detail::Timeline;
  std::shared_ptr<detail::Timeline> timeline_;
};

}  // namespace lacuna
