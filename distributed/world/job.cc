#include "distributed/world/job.h"

#include "distributed/world/peers.h"

namespace lacuna::detail {

distributed::World lone_world() { return WorldAccess::make(nullptr, {}); }

bool is_coded(const distributed::World& world) { return WorldAccess::peers(world)->is_star(); }

void reset_statistics(const distributed::World& world) { WorldAccess::peers(world)->start_period(); }

JobStatistics gather_statistics(const distributed::World& world) { return WorldAccess::peers(world)->period(); }

JobEnd leave_job(const distributed::World& world) {
  const Peers::Parting parting = WorldAccess::peers(world)->leave();
  return {parting.failure, parting.rank_0_has_left};
}

}  // namespace lacuna::detail
