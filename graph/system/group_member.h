// A process whose group acts as one rank, for code that writes files but does not link distributed/.
#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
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
    /// False once the job has failed for this member. The other members may not have failed, and their write then wins.
    bool is_regular = true;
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
  /// Whether the group can go on without this member, and without those others that `is_leaving` names.
  virtual bool is_spare(const std::function<bool(int process)>& is_leaving) = 0;
  /// Leaves the job, which goes on without this member, and throws.
  virtual void drop_out(const std::string& cause) = 0;
  /// Throws, and leaves the job, if `target` may be what the job left when it ended without this member. That cannot be
  /// so while `is_marked` says that the job's marks for the target are there.
  virtual void require_no_result(const std::filesystem::path& target, const std::function<bool()>& is_marked) = 0;
  /// Records the hidden folder with the job's marks for `target`. The job removes the folder when it ends.
  virtual void keep_folder(const std::filesystem::path& folder, const std::filesystem::path& target) = 0;
};

}  // namespace lacuna::detail
