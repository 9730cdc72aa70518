#include "distributed/peers.h"

#include <fmt/format.h>
#include <hwy/targets.h>
#include <lacuna/graph/error.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "distributed/collectives.h"
#include "distributed/mpi_transport.h"

namespace lacuna {
namespace detail {
namespace {

struct Hardware {
  uint64_t host;
  int64_t simd_targets;
  cpu_set_t cores;
};

Hardware own_hardware() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  Hardware hardware{digest(name.data()), hwy::SupportedTargets(), {}};
  sched_getaffinity(0, sizeof(hardware.cores), &hardware.cores);
  return hardware;
}

double checked_timeout(const distributed::WorldOptions& options) {
  if (!(options.timeout_seconds > 0))
    throw Error(fmt::format("timeout_seconds must be above 0, not {}", options.timeout_seconds));
  return options.timeout_seconds;
}

}  // namespace

Peers::Peers(std::unique_ptr<Transport> transport, const LinkOptions& options) : link_(std::move(transport), options) {
  if (size() > 1) run({digest("hardware")}, [this](Link& link) { agree_on_hardware(link); });
}

Peers::~Peers() {
  if (thread_.joinable()) {
    post({});
    thread_.join();
  }
  try {
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      link_.liveness().announce_failure("it is leaving because of an exception; World::fail would tell its cause");
    }
    const bool was_known = link_.liveness().failure().has_value();
    leave();
    if (!was_known && link_.liveness().failure()) throw Error(*link_.liveness().failure());
  } catch (const std::exception& error) {
    // There is no caller left to throw to.
    std::fprintf(stderr, "lacuna: %s\n", error.what());
  }
}

void Peers::agree_on_hardware(Link& link) {
  Hardware own = own_hardware();
  int64_t common_targets = own.simd_targets;
  int rivals = 0;
  for (Hardware& other : all_gather(link, own)) {
    common_targets &= other.simd_targets;
    CPU_AND(&other.cores, &other.cores, &own.cores);
    if (other.host == own.host && CPU_COUNT(&other.cores) > 0) ++rivals;
  }
  share_of_cores_ = std::max(1, CPU_COUNT(&own.cores) / std::max(1, rivals));
  // Vector width changes rounding, and replicas must stay identical.
  if (common_targets != own.simd_targets) hwy::DisableTargets(~common_targets);
}

void Peers::run(const Purpose& purpose, const std::function<void(Link&)>& collective) {
  const std::lock_guard lock(link_mutex_);
  try {
    link_.begin(purpose);
    collective(link_);
  } catch (const std::exception& error) {
    link_.liveness().announce_failure(error.what());
    throw Error(*link_.liveness().failure());
  }
}

void Peers::fail(std::string_view cause) {
  const std::lock_guard lock(link_mutex_);
  link_.liveness().announce_failure(cause);
  throw Error(*link_.liveness().failure());
}

distributed::Statistics Peers::statistics() {
  const std::lock_guard lock(link_mutex_);
  return link_.statistics;
}

void Peers::count_examples(int64_t examples) {
  const std::lock_guard lock(link_mutex_);
  link_.statistics.examples += examples;
}

Peers::Parting Peers::leave() {
  const std::lock_guard lock(link_mutex_);
  link_.leave();
  return {link_.liveness().failure(), link_.liveness().has_left(0)};
}

void Peers::post(std::function<void()> work) {
  const std::lock_guard lock(queue_mutex_);
  if (!thread_.joinable()) thread_ = std::thread(&Peers::serve, this);
  queue_.push_back(std::move(work));
  queue_changed_.notify_one();
}

void Peers::serve() {
  while (true) {
    std::unique_lock lock(queue_mutex_);
    queue_changed_.wait(lock, [this] { return !queue_.empty(); });
    const std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (!work) return;
    work();
  }
}

std::vector<distributed::Statistics> gather_statistics(const distributed::World& world,
                                                       const distributed::Statistics& since) {
  std::vector<distributed::Statistics> all;
  WorldAccess::peers(world)->run({digest("statistics")}, [&](Link& link) {
    const distributed::Statistics& now = link.statistics;
    all = all_gather(link, distributed::Statistics{now.examples - since.examples, now.bytes_sent - since.bytes_sent,
                                                   now.bytes_received - since.bytes_received,
                                                   now.seconds_waiting - since.seconds_waiting});
  });
  return all;
}

}  // namespace detail

namespace distributed {

World::World(const WorldOptions& options)
    : World(detail::WorldAccess::make(detail::job_transport(detail::checked_timeout(options)),
                                      {options.timeout_seconds})) {}

World World::from_communicator(int communicator, const WorldOptions& options) {
  return detail::WorldAccess::make(detail::communicator_transport(communicator, detail::checked_timeout(options)),
                                   {options.timeout_seconds});
}

int World::rank() const { return peers_->rank(); }
int World::size() const { return peers_->size(); }
Statistics World::statistics() const { return peers_->statistics(); }
void World::fail(std::string_view cause) const { peers_->fail(cause); }

}  // namespace distributed
}  // namespace lacuna
