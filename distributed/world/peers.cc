#include "distributed/world/peers.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "distributed/coded/protocol/coordinator.h"
#include "distributed/coded/protocol/worker.h"
#include "distributed/collectives/collectives.h"
#include "distributed/transport/mpi_transport.h"
#include "graph/profile/timeline.h"
#include "graph/system/float_mode.h"
#include "graph/system/limits.h"

namespace lacuna {
namespace detail {
namespace {

/// Set while this thread is inside a World's call. A signal handler that calls `exit` finds it set.
thread_local bool is_in_call = false;

struct [[nodiscard]] InCall {
  InCall() { is_in_call = true; }
  ~InCall() { is_in_call = false; }
};

double checked_timeout(const distributed::WorldOptions& options) {
  if (!(options.timeout_seconds > 0))
    throw Error(fmt::format("timeout_seconds must be above 0, not {}", options.timeout_seconds));
  return options.timeout_seconds;
}

}  // namespace

/// `exit` destroys no local World, and the other ranks would wait for its goodbye until the timeout.
class Peers::Registry {
 public:
  /// Never destroyed, since a World in a global variable may outlive every other static object. A transport is made
  /// first, so this handler runs before the one that finalises MPI.
  static Registry& instance() {
    static auto* const registry = (std::atexit([] { instance().leave_all(); }), new Registry);
    return *registry;
  }

  void set_alive(Peers* peers, bool is_alive) {
    const std::lock_guard lock(mutex_);
    std::erase(alive_, peers);
    if (is_alive) alive_.push_back(peers);
  }

 private:
  void leave_all() {
    // A child that was forked is not a rank.
    if (getpid() != process_) return;
    const std::lock_guard lock(mutex_);
    for (Peers* peers : alive_) peers->leave_for_good();
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::vector<Peers*> alive_;
};

Peers::Peers(std::unique_ptr<Transport> transport, const LinkOptions& options) : link_(std::move(transport), options) {
  if (size() == 1) return;
  try {
    run({digest("hardware")}, [this](Link& link) { hardware_ = agree_on_hardware(link); });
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
    if (is_in_call) {
      // The interrupted call holds the link, and will never return.
      exit_without_finalising_mpi();
      throw Error(fmt::format("rank {} exits in the middle of a collective call", rank()));
    }
    std::unique_lock lock(link_mutex_);
    if (std::uncaught_exceptions() > exceptions_at_start_ && !link_.liveness().has_left(rank()))
      link_.liveness().announce_failure("it is leaving because of an exception; World::fail would tell its cause");
    const bool was_known = link_.liveness().failure().has_value();
    lock.unlock();
    const Parting parting = leave();
    if (!was_known && parting.failure) throw Error(*parting.failure);
  } catch (const std::exception& error) {
    // There is no caller left to throw to.
    std::fprintf(stderr, "lacuna: %s\n", error.what());
  }
}

void Peers::guard(const std::function<void()>& work) {
  const InCall in_call;
  const std::lock_guard lock(link_mutex_);
  const FloatMode mode;
  try {
    if (link_.liveness().failure()) throw Error(*link_.liveness().failure());
    if (link_.liveness().has_left(rank())) throw Error("this World was used after the process had begun to exit");
    const Clock::time_point start = Clock::now();
    work();
    // The communication thread holds no one up by itself: the scheduler counts what a step has to wait for it.
    if (!is_communication_thread()) link_.statistics.seconds_waiting += seconds_since(start);
  } catch (const distributed::LeftBehindError&) {
    throw;
  } catch (const distributed::StragglerError& error) {
    link_.liveness().announce_failure(error.what());
    throw distributed::StragglerError(*link_.liveness().failure());
  } catch (const std::exception& error) {
    link_.liveness().announce_failure(error.what());
    throw Error(*link_.liveness().failure());
  }
}

void Peers::run(const CallSignature& signature, const std::function<void(Link&)>& collective) {
  guard([&] {
    link_.begin(signature);
    collective(link_);
  });
}

void Peers::form_star() {
  const std::lock_guard lock(link_mutex_);
  if (is_star()) return;
  link_.liveness().let_rank_0_coordinate();
  if (rank() == 0) {
    coordinator_ = std::make_shared<Coordinator>(link_);
    link_.background_progress = [this] { return coordinator_->make_progress(); };
    if (link_.transport().may_run_in_background()) attendant_ = std::jthread(std::bind_front(&Peers::attend, this));
  } else {
    worker_ = std::make_shared<Worker>(link_);
  }
}

void Peers::attend(const std::stop_token& stop) {
  constexpr auto kInterval = std::chrono::milliseconds(50);
  std::mutex mutex;
  std::unique_lock asleep(mutex);
  while (!std::condition_variable_any().wait_for(asleep, stop, kInterval, [&] { return stop.stop_requested(); })) {
    const std::unique_lock lock(link_mutex_, std::try_to_lock);
    if (!lock) continue;
    try {
      link_.liveness().poll();
      coordinator_->make_progress();
    } catch (const std::exception& error) {
      link_.liveness().announce_failure(error.what());
    }
  }
}

void Peers::as_coordinator(const std::function<void(Coordinator&)>& work) {
  guard([&] { work(*coordinator_); });
}

void Peers::as_worker(const std::function<void(Worker&)>& work) {
  guard([&] { work(*worker_); });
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

void Peers::start_period() {
  const std::lock_guard lock(link_mutex_);
  ++link_.period;
  link_.before_period = link_.statistics;
  if (coordinator_) coordinator_->start_period();
}

JobStatistics Peers::period() {
  JobStatistics period;
  if (is_star()) {
    const std::lock_guard lock(link_mutex_);
    if (coordinator_) period = coordinator_->period();
  } else {
    run({digest("statistics")}, [&](Link& link) { period.ranks = all_gather(link, link.since_period_began()); });
  }
  return period;
}

Peers::Parting Peers::leave() {
  attendant_ = {};
  const std::lock_guard lock(link_mutex_);
  try {
    if (coordinator_) coordinator_->finish();
    if (worker_) worker_->finish();
  } catch (const Error& error) {
    link_.liveness().announce_failure(error.what());
  }
  link_.leave(coordinator_ ? std::shared_ptr<void>(coordinator_) : worker_);
  return {link_.liveness().failure(), link_.liveness().has_left(0)};
}

void Peers::post(std::function<void()> work) {
  const std::lock_guard lock(queue_mutex_);
  if (!thread_.joinable()) thread_ = std::thread(&Peers::serve, this);
  queue_.push_back(std::move(work));
  queue_changed_.notify_one();
}

void Peers::serve() {
  become_communication_thread();
  spread_over_given_cores();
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
double World::broadcast(double value) const {
  if (!peers_->is_star()) {
    peers_->run({detail::digest("broadcast")},
                [&](detail::Link& link) { detail::broadcast(link, std::as_writable_bytes(std::span(&value, 1))); });
  } else if (rank() == 0) {
    peers_->as_coordinator([&](detail::Coordinator& coordinator) { coordinator.broadcast(value); });
  } else {
    peers_->as_worker([&](detail::Worker& worker) { value = worker.await_broadcast(); });
  }
  return value;
}

std::vector<int64_t> World::late_steps() const {
  std::vector<int64_t> steps;
  if (peers_->is_star() && rank() == 0) steps = peers_->period().late_steps;
  steps.resize(size());
  return steps;
}

void World::fail(std::string_view cause) const { peers_->fail(cause); }

}  // namespace distributed
}  // namespace lacuna
