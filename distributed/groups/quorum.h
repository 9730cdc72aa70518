// Who may speak for a job of groups: end it, fail it, and write its files.
//
// Any set of processes that has enough members of every group can run the job, so after a cut both sides may go on.
// They compute the same bytes. No process can tell a cut from the others' death, and so there are three rules:
//
// - A process that has waited too long gives up only its own part. The job fails once so many have given up that the
//   rest are too few.
// - A failure is not told to processes that may be running the job by themselves.
// - A file that is newer than the job's start, and that no mark explains, is not replaced if the job may have ended.
#pragma once

#include <lacuna/distributed/world.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "distributed/groups/job_folders.h"
#include "distributed/groups/post.h"

namespace lacuna::detail::groups {

/// Use it only under the lock of the processes' link.
class Quorum {
 public:
  /// A group goes on as long as it has `needed` members.
  Quorum(Post& post, int needed, JobFolders folders) : post_(post), needed_(needed), folders_(std::move(folders)) {}

  JobFolders& folders() { return folders_; }
  /// The Post's handler. While a peer is silent, it finds out who else is, and looks for them in the file system.
  void watch();

  /// Throws a LeftBehindError, as every later `require_taking_part` will.
  [[noreturn]] void drop_out(const std::string& cause);
  void require_taking_part();
  /// Throws if too many members of the group have left before that collective.
  void require_members(int group, int64_t collective);
  /// Call it when a wait has timed out. It waits for the outcome of the job, and throws a StragglerError if the job
  /// has failed, or else a LeftBehindError.
  [[noreturn]] void time_out(int awaited);
  /// Whether another process is known to be running the program.
  bool is_anyone_at_work() const;

  /// Tells the processes that the job is complete without them.
  void end_without(const std::vector<int>& processes);
  /// Gives up on the processes, and throws a StragglerError. The others are told only if the job cannot go on.
  [[noreturn]] void fail_without(const std::vector<int>& processes, const std::string& cause);

  /// Whether the file or folder may be what the job left when it ended without this process. It may wait a moment.
  bool may_be_result(const std::filesystem::path& target);
  /// Leaves a job that has ended without this process, and tells no one. The next `require_taking_part` throws.
  void accept_the_end();
  /// Whether a process that has left its job may remove the job's folders, since no other can need them.
  static bool may_clean_up(const Liveness& liveness, int process) {
    return !liveness.keeps_verdicts() && !liveness.has_given_up_on(process);
  }

 private:
  using Test = std::function<bool(int process)>;

  bool has_in_every_group(int least, const Test& test) const;
  /// Whether the processes that pass the test could run the job by themselves.
  bool suffice(const Test& test) const { return has_in_every_group(needed_, test); }
  bool can_go_on() const;
  bool is_silent(int process) const { return process != membership_.own_process() && post_.is_silent(process); }
  bool may_have_ended() const;
  bool has_missed_the_end() const;
  /// Takes no more part in collectives, and tells the others so.
  void retire();

  Post& post_;
  const Membership& membership_ = post_.membership();
  Liveness& liveness_ = post_.link().liveness();
  const int needed_;
  JobFolders folders_;
  Clock::time_point watched_at_;
  /// When a silent peer last left a sign of life in the file system.
  std::optional<Clock::time_point> sign_seen_at_;
  std::optional<std::string> dropped_out_;
};

}  // namespace lacuna::detail::groups
