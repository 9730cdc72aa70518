// A process whose group acts as one rank, for code that writes files but does not link distributed/.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <string>

namespace lacuna::detail {

/// Every member of a group runs the same program, and any of them may stall or die.
class GroupMember {
 public:
  /// A point of the program, which is the same for every member that comes to it.
  struct Moment {
    friend auto operator<=>(const Moment&, const Moment&) = default;

    int64_t collectives = 0;
    /// The writes to the same path since the last collective.
    int64_t writes = 0;
  };

  virtual ~GroupMember() = default;
  /// The same on all the job's processes, and different in every other job.
  virtual uint64_t job() const = 0;
  virtual int group() const = 0;
  /// This member's rank in the World that was grouped.
  virtual int process() const = 0;

  /// Counts a write to `path`, and returns its Moment.
  virtual Moment begin_write(const std::string& path) = 0;
  /// How many members should have the chance to write before this one.
  virtual int place_in_line() = 0;
  /// How long the other groups wait for this one.
  virtual double timeout_seconds() = 0;
  /// Whether another member is still heard from.
  virtual bool answers(int process) = 0;
  /// Throws unless the job is still running, with this member in it.
  virtual void require_in_job() = 0;
  /// Calls `clean_up` once no member of the job can write any more. Later calls with the same `name` do nothing.
  virtual void at_end(const std::string& name, std::function<void()> clean_up) = 0;
};

}  // namespace lacuna::detail
