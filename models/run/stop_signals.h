// How a request to stop that reaches some of a job's processes becomes a decision of all.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "io/checkpoint/meetings.h"
#include "models/run/batch_source.h"

namespace lacuna::models {

class StopSignals {
 public:
  explicit StopSignals(const RunContext& run) : run_(run) {}

  struct Decision {
    std::string reason;
    /// True if only this member of a group is to stop.
    bool is_alone = false;
  };
  /// Every rank calls it after each step. A member of a group does not leave while it `is_saving`.
  std::optional<Decision> decide(const Runtime& runtime, bool is_saving);

 private:
  using Clock = std::chrono::steady_clock;

  /// For a member that has been asked to stop. If its group needs it, it asks the whole job to stop.
  bool may_leave(const std::string& reason);

  const RunContext& run_;
  io::Meetings meetings_{"stopping", run_.options.out};
  std::optional<Clock::time_point> warned_at_;
  bool has_asked_job_ = false;
};

}  // namespace lacuna::models
