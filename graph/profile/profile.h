// Where the time of a step goes.
#pragma once

#include <cstdint>
#include <memory>

namespace lacuna {

class Runtime;

namespace detail {
class Timeline;
}

struct ProfileOptions {
  /// How many calls of a Step to record, evaluation included. It also stops after the call that brings it to a million
  /// intervals.
  int64_t steps = 100;
};

/// When and on which thread each node ran, for `PictureOptions::profile` and `io::save_trace`. A handle: its copies are
/// the same profile.
class Profile {
 public:
  /// Records the Runtime's next steps as they run, in place of any earlier Profile of it.
  explicit Profile(Runtime& runtime, const ProfileOptions& options = {});

 private:
  friend class detail::Timeline;
  std::shared_ptr<detail::Timeline> timeline_;
};

}  // namespace lacuna
