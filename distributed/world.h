// The processes that train together.
#pragma once

#include <lacuna/graph/error.h>
#include <lacuna/graph/profile/profile.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace lacuna::detail {
class WorldState;
struct WorldAccess;
}  // namespace lacuna::detail

namespace lacuna::distributed {

struct WorldOptions {
  /// A rank that keeps another waiting for this long, with nothing arriving, fails the job.
  double timeout_seconds = 300;
};

/// On rank 0 of a coded run: too many workers are missing. The World has failed, and the weights are those of the last
/// whole step.
class StragglerError : public Error {
 public:
  using Error::Error;
};

/// From `World::broadcast` on a worker of a coded run: rank 0 finished without it. Nothing has failed.
class LeftBehindError : public Error {
 public:
  using Error::Error;
};

/// One rank's totals since its World was made.
struct Statistics {
  /// Its shares of the batches of distributed steps.
  int64_t examples = 0;
  int64_t bytes_sent = 0;
  int64_t bytes_received = 0;
  /// The time for which it had nothing to do but exchange with other ranks. What overlapped computation is left out.
  double seconds_waiting = 0;
};

/// A handle: its copies are the same World. Every rank makes one, and then makes the same collective calls in the same
/// order. When the last copy goes, or the process exits, the rank waits for the others to finish.
///
/// Once any rank has failed, every collective call on every rank throws an Error that names that rank and the cause.
class World {
 public:
  /// Under mpirun or srun, all the job's ranks; MPI is started if need be, and finalised at exit. Otherwise one rank,
  /// without MPI.
  explicit World(const WorldOptions& options = {});

  /// The ranks of a communicator of your own, passed as `MPI_Comm_c2f(communicator)`; it is duplicated. MPI must have
  /// been initialised with MPI_THREAD_SERIALIZED or more, and be finalised only when the World and its Runtimes are
  /// gone.
  static World from_communicator(int communicator, const WorldOptions& options = {});

  int rank() const;
  int size() const;
  Statistics statistics() const;

  /// Returns once every rank has called it: between saving a checkpoint on one rank and loading it on all, say.
  void barrier() const;

  /// Rank 0's value, on every rank: whether to stop, say. In a coded run, rank 0 waits for no one.
  double broadcast(double value) const;

  /// On rank 0 of a coded run, how many steps were decoded without each rank. Otherwise zeros.
  std::vector<int64_t> late_steps() const;

  /// Tells the other ranks that this one cannot go on, and throws the Error that they will throw.
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  friend struct detail::WorldAccess;
  explicit World(std::shared_ptr<detail::WorldState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::WorldState> state_;
};

/// The rank that this process will have in a World, found without starting MPI. It is 0 unless a launcher started the
/// process in a job that Open MPI would join.
int launched_rank();

/// Adds the other ranks' timelines to rank 0's profile. Collective. In a coded run it leaves out the workers that stay
/// silent for 2 seconds, or three of the longest step, and on rank 0 returns their ranks.
std::vector<int> gather_profile(const World& world, Profile& profile);

}  // namespace lacuna::distributed
