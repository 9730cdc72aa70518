// The processes that train together.
#pragma once

#include <lacuna/graph/error.h>
#include <lacuna/graph/profile/profile.h>
#include <lacuna/graph/system/team.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace lacuna::detail {
class WorldState;
struct WorldAccess;
}  // namespace lacuna::detail

namespace lacuna::distributed {

struct WorldOptions {
  /// The job fails if one rank waits this long for another and nothing arrives.
  double timeout_seconds = 300;
};

struct GroupOptions {
  /// How many members of each group may be slow, frozen or dead.
  int stragglers = 0;
  /// A member sends 1/reduction of each message. A group has stragglers + reduction members, and at most 32.
  int reduction = 1;
  /// The most bytes that a process keeps for late ranks. A member that has missed more results than half of this holds
  /// is left behind.
  int64_t backlog_bytes = 256 << 20;
};

/// Thrown when too many workers of a coded run, or members of a group, are missing. The World has failed. On rank 0 of
/// a coded run, the weights are those of the last complete step.
class StragglerError : public Error {
 public:
  using Error::Error;
};

/// Thrown on a late rank that the job has gone on without: by `World::broadcast` on a worker of a coded run, and by any
/// call on a member of a group. Nothing has failed.
class LeftBehindError : public Error {
 public:
  using Error::Error;
};

/// One rank's totals since its World was made.
struct Statistics {
  /// The number of examples in this rank's shares of the batches of distributed steps.
  int64_t examples = 0;
  int64_t bytes_sent = 0;
  int64_t bytes_received = 0;
  /// The time in which the rank had nothing to do but exchange with other ranks. Communication that overlapped
  /// computation does not count.
  double seconds_waiting = 0;
};

/// The ranks of one job. A World is a handle, so a copy refers to the same World. Every rank makes a World, and then
/// makes the same collective calls in the same order. When the last copy is destroyed, or the process exits, the rank
/// waits for the other ranks to finish.
///
/// Once any rank has failed, every collective call on every rank throws an Error that names that rank and the cause.
class World {
 public:
  /// Under mpirun or srun, the World has all the job's ranks. MPI is then started if need be, and finalised at exit.
  /// Without a launcher, the World has one rank and does not use MPI.
  explicit World(const WorldOptions& options = {});

  /// Makes a World of the ranks of your own communicator. Pass `MPI_Comm_c2f(communicator)`; the World uses a
  /// duplicate. MPI must have been initialised with MPI_THREAD_SERIALIZED or more. Finalise MPI only after the World
  /// and its Runtimes are destroyed.
  static World from_communicator(int communicator, const WorldOptions& options = {});

  /// Collective. Returns a World whose ranks are groups of this one's ranks, for `allreduce` or `sharded`. The members
  /// of a group have the same `rank()`, and must be fed the same data and make the same calls. No call waits for more
  /// than `reduction` members of a group. A lone process gets its own World back. Throws if there are several ranks,
  /// but too few for one group.
  World grouped(const GroupOptions& options) const;

  /// True on the one process that should print. That is rank 0 or, among groups, a member of group 0. Another member
  /// takes over if that one is late, so ask each time. Saving needs no such test: call it on all of group 0.
  bool is_writer() const;

  int rank() const;
  int size() const;
  Statistics statistics() const;
  operator Team() const;  // NOLINT(google-explicit-constructor): as in {.split_among = world}

  /// Returns once every rank has called it. For example, call it between saving a checkpoint on one rank and loading
  /// the checkpoint on all ranks.
  void barrier() const;

  /// Returns rank 0's `value` on every rank, such as a decision to stop. In a coded run, rank 0 waits for no other
  /// rank.
  double broadcast(double value) const;

  /// Returns all the ranks' values on every rank: rank 0's, then rank 1's, and so on. For example, join the scores of
  /// a shared evaluation, and their labels, to get an exact AUC.
  std::vector<float> all_gather(std::span<const float> values) const;

  /// For each rank, how many steps were decoded without that rank. Rank 0 of a coded run counts them. A member of a
  /// group counts them for the other members, by their ranks in the World that was grouped.
  std::vector<int64_t> late_steps() const;

  /// Tells the other ranks that this one cannot go on, and throws the Error that they will throw.
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  friend struct detail::WorldAccess;
  explicit World(std::shared_ptr<detail::WorldState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::WorldState> state_;
};

/// The rank that this process will have in a World, found without starting MPI. It is 0 unless a launcher started the
/// process through PMIx or PMI.
int launched_rank();

/// Adds the other ranks' timelines to rank 0's profile. Every rank must call this function.
/// A coded run leaves out a worker that stays silent for 2 seconds, or for three times the longest step if that is
/// longer. Groups leave out a process that is 2 seconds late. On rank 0, the result lists those that were left out.
std::vector<int> gather_profile(const World& world, Profile& profile);

}  // namespace lacuna::distributed
