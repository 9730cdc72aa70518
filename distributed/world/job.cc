#include "distributed/world/job.h"

#include "distributed/world/world_state.h"

namespace lacuna::detail {

distributed::World lone_world() { return WorldAccess::make(nullptr, {}); }

bool is_coded(const distributed::World& world) { return WorldAccess::state(world)->protocol().is_coded(); }

bool has_failed(const distributed::World& world) {
  return WorldAccess::state(world)->link().locked([](Link& link) { return link.liveness().failure().has_value(); });
}

void reset_statistics(const distributed::World& world) { WorldAccess::state(world)->protocol().reset_statistics(); }

JobStatistics gather_statistics(const distributed::World& world) {
  return WorldAccess::state(world)->protocol().gather_statistics();
}

JobEnd leave_job(const distributed::World& world) { return WorldAccess::state(world)->protocol().leave_job(); }

}  // namespace lacuna::detail
