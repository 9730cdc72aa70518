#include <fmt/format.h>
#include <lacuna/distributed/world.h>
#include <lacuna/graph/error.h>

#include "distributed/collectives/collectives.h"
#include "distributed/transport/mpi_transport.h"
#include "distributed/world/world_ranks.h"
#include "distributed/world/world_state.h"

namespace lacuna::distributed {
namespace {

double checked_timeout(const WorldOptions& options) {
  if (!(options.timeout_seconds > 0))
    throw Error(fmt::format("timeout_seconds must be above 0, not {}", options.timeout_seconds));
  return options.timeout_seconds;
}

}  // namespace

World::World(const WorldOptions& options)
    : World(detail::WorldAccess::make(detail::job_transport(checked_timeout(options)), {options.timeout_seconds})) {}

World World::from_communicator(int communicator, const WorldOptions& options) {
  return detail::WorldAccess::make(detail::communicator_transport(communicator, checked_timeout(options)),
                                   {options.timeout_seconds});
}

World::operator Team() const { return size() == 1 ? Team() : Team(std::make_shared<detail::WorldRanks>(state_)); }

int World::rank() const { return state_->rank(); }
int World::size() const { return state_->size(); }

Statistics World::statistics() const {
  return state_->link().locked([](const detail::Link& link) { return link.counters().totals; });
}

void World::barrier() const { state_->link().run({detail::digest("barrier")}, detail::barrier); }

double World::broadcast(double value) const { return state_->protocol().broadcast(value); }

std::vector<float> World::all_gather(std::span<const float> values) const {
  return detail::WorldRanks(state_).joined("all_gather", values);
}

std::vector<int64_t> World::late_steps() const {
  std::vector<int64_t> steps = state_->protocol().late_steps();
  steps.resize(state_->processes().size());
  return steps;
}

void World::fail(std::string_view cause) const { state_->link().fail(cause); }

}  // namespace lacuna::distributed
