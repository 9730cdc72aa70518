// What the trainer in models/ asks of a World beyond its public interface.
#pragma once

#include <lacuna/distributed/world.h>

#include <optional>
#include <string>

#include "distributed/world/job_statistics.h"

namespace lacuna::detail {

/// A World of one rank that never starts MPI, even under a launcher.
distributed::World lone_world();

/// Whether the World's ranks have become a coordinator and its workers.
bool is_coded(const distributed::World& world);

/// Whether this rank knows of a failure of the job.
bool has_failed(const distributed::World& world);

/// Starts the statistics from zero. Every rank calls it at the same point of the program.
void reset_statistics(const distributed::World& world);
/// Returns the statistics since `reset_statistics`. This is a collective call, except in a coded run. There rank 0 gets
/// the figures that it last heard from each worker, and the workers get nothing.
JobStatistics gather_statistics(const distributed::World& world);

struct JobEnd {
  /// The cause, if any rank failed.
  std::optional<std::string> failure;
  /// False if rank 0 went silent before it could leave.
  bool rank_0_has_left = false;
};
/// Leaves the job now, and not when the World's last copy is destroyed.
JobEnd leave_job(const distributed::World& world);

}  // namespace lacuna::detail
