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

thread_local bool is_communication_thread = false;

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

/// `exit` destroys no local World, and the other ranks would wait for its goodbye until the timeout.
class Peers::Registry {
 public:
  static Registry& instance() {
    static Registry registry;
    return registry;
  }
  ~Registry() {
    for (Peers* peers : alive_) peers->leave_for_good();
  }

  void set_alive(Peers* peers, bool is_alive) {
    const std::lock_guard lock(mutex_);
    std::erase(alive_, peers);
    if (is_alive) alive_.push_back(peers);
  }

 private:
  std::mutex mutex_;
  std::vector<Peers*> alive_;
};

Peers::Peers(std::unique_ptr<Transport> transport, const LinkOptions& options) : link_(std::move(transport), options) {
  if (size() == 1) return;
  try {
    run({digest("hardware")}, [this](Link& link) { agree_on_hardware(link); });
  } catch (const Error&) {
    // The failure is on record. The first collective call throws it, where the caller has a World to report it with.
  }
  Registry::instance().set_alive(this, true);
}

Peers::~Peers() {
  if (thread_.joinable()) {
    post({});
    thread_.join();
  }
  if (size() == 1) return;
  Registry::instance().set_alive(this, false);
  leave_for_good();
}

void Peers::leave_for_good() noexcept {
  try {
    if (std::uncaught_exceptions() > exceptions_at_start_) {
      link_.liveness().announce_failure("it is leaving because of an exception; World::fail would tell its cause");
    }
    const bool was_known = link_.liveness().failure().has_value();
    const Parting parting = leave();
    if (!was_known && parting.failure) throw Error(*parting.failure);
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
    const Clock::time_point start = Clock::now();
    link_.begin(purpose);
    collective(link_);
    // The communication thread holds no one up by itself: the scheduler counts what a step has to wait for it.
    if (!is_communication_thread) link_.statistics.seconds_waiting += seconds_since(start);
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

void Peers::count_wait(double seconds) {
  const std::lock_guard lock(link_mutex_);
  link_.statistics.seconds_waiting += seconds;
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
  is_communication_thread = true;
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
void World::barrier() const { peers_->run({detail::digest("barrier")}, detail::barrier); }
void World::fail(std::string_view cause) const { peers_->fail(cause); }

}  // namespace distributed
}  // namespace lacuna
