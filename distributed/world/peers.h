// What a World is: a link that one thread at a time may use, and the thread that uses it during steps.
#pragma once

#include <lacuna/distributed/world.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "distributed/collectives/rows.h"
#include "distributed/transport/link.h"
#include "distributed/world/hardware.h"
#include "distributed/world/job_statistics.h"

namespace lacuna::detail {

class Coordinator;
class Worker;

class Peers {
 public:
  /// Collective. It settles which SIMD target the ranks use, and how they share their hosts' cores.
  Peers(std::unique_ptr<Transport> transport, const LinkOptions& options);
  ~Peers();

  int rank() const { return link_.rank(); }
  int size() const { return link_.size(); }
  const HostResources& hardware() const { return hardware_; }

  /// Runs a collective on the calling thread. If it throws, the World has failed.
  void run(const CallSignature& signature, const std::function<void(Link&)>& collective);
  /// For use inside `run`.
  RowMerger& merger() { return merger_; }

  /// Makes rank 0 the coordinator of the others, for good. It sends nothing.
  void form_star();
  bool is_star() const { return coordinator_ || worker_; }
  // As `run`, for a star's own traffic.
  void as_coordinator(const std::function<void(Coordinator&)>& work);
  void as_worker(const std::function<void(Worker&)>& work);

  /// Hands work, which must not throw, to the communication thread.
  void post(std::function<void()> work);

  [[noreturn]] void fail(std::string_view cause);
  distributed::Statistics statistics();
  void count_examples(int64_t examples);
  void count_wait(double seconds);
  /// Starts a new period, on every rank at the same point of the program.
  void start_period();
  /// The period so far. Collective, unless the ranks are a star: then rank 0 has what it last heard, and the others
  /// have nothing.
  JobStatistics period();

  struct Parting {
    std::optional<std::string> failure;
    bool rank_0_has_left = false;
  };
  /// Says goodbye now, and not when destroyed.
  Parting leave();

 private:
  class Registry;
  void guard(const std::function<void()>& work);
  void leave_for_good() noexcept;
  void serve();
  /// Keeps the coordinator in touch with its workers while the program evaluates or saves.
  void attend(const std::stop_token& stop);

  std::mutex link_mutex_;
  Link link_;
  /// In a star, one of these two.
  std::shared_ptr<Coordinator> coordinator_;
  std::shared_ptr<Worker> worker_;
  RowMerger merger_;
  HostResources hardware_;
  int exceptions_at_start_ = std::uncaught_exceptions();

  std::mutex queue_mutex_;
  std::condition_variable queue_changed_;
  /// An empty function ends the thread.
  std::deque<std::function<void()>> queue_;
  std::thread thread_;
  std::jthread attendant_;
};

struct WorldAccess {
  static const std::shared_ptr<Peers>& peers(const distributed::World& world) { return world.peers_; }
  static distributed::World make(std::unique_ptr<Transport> transport, const LinkOptions& options) {
    return distributed::World(std::make_shared<Peers>(std::move(transport), options));
  }
};

}  // namespace lacuna::detail
