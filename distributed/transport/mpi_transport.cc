// The only code that calls MPI.
#include "distributed/transport/mpi_transport.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <mpi.h>
#include <unistd.h>
#if OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "distributed/transport/launcher.h"
#include "distributed/transport/liveness.h"
#include "distributed/transport/watchdog.h"

namespace lacuna::detail {
namespace {

void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(fmt::format("{} failed: {}", call, text.data()));
}

bool mpi_says(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer != 0;
}

// How `mpirun` tells its processes of `--with-ft ulfm` or, before version 5, of `--enable-recovery`.
#if OMPI_MAJOR_VERSION >= 5
constexpr const char* kRecoverySetting = "OMPI_MCA_mpi_ft_enable";
#else
constexpr const char* kRecoverySetting = "OMPI_MCA_orte_enable_recovery";
#endif

bool launched_with_recovery() {
  const char* const setting = std::getenv(kRecoverySetting);
  constexpr std::array<std::string_view, 6> kTrue{"1", "true", "t", "yes", "y", "enabled"};
  return setting != nullptr && std::ranges::count(kTrue, setting) > 0;
}

/// These are set as the library loads, since a program may start MPI itself.
[[gnu::constructor]] void keep_tcp_working_after_a_death() {
  if (!launched_with_recovery()) return;
  // Once a rank has died, Open MPI 4 polls its sockets only every 10 ms, unless it is given another rate.
  ::setenv("OMPI_MCA_mpi_event_tick_rate", "1", 0);
  // After a write has failed, it watches the socket that it has just closed. epoll refuses that. With poll, the next
  // send to that rank corrupts the list of events, and MPI never returns.
  ::setenv("OMPI_MCA_opal_event_include", "epoll", 0);
}

/// Open MPI 4 writes to TCP sockets with writev, so a rank that dies between two writes would take the writer with it.
void survive_closed_sockets() {
  struct sigaction action {};
  if (sigaction(SIGPIPE, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) std::signal(SIGPIPE, SIG_IGN);
}

/// MPI starts and ends once in a process, however many Worlds there are.
struct MpiProcess {
  /// Never destroyed, since a World in a global variable may outlive every other static object.
  static MpiProcess& instance() {
    static auto* const process = new MpiProcess;
    return *process;
  }

  /// Several Worlds may be in use on several threads, and MPI takes one call at a time.
  std::recursive_mutex calls;
  /// After a failure, the memory of transfers that may never finish.
  std::vector<std::shared_ptr<void>> abandoned;

  /// The longest of any World's.
  double timeout_seconds = 0;
  bool tolerates_losses = false;

  // These are set if Lacuna started MPI.
  pid_t starter = 0;
  /// For the ranks to meet on, twice, before MPI_Finalize, which could not say who is missing.
  std::array<std::unique_ptr<Transport>, 2> exit_barriers;
};

/// Held around every call of MPI. Even a call that does not block can spin for ever, on shared memory that a rank left
/// half written when it was killed or frozen.
class [[nodiscard]] MpiCall {
 public:
  explicit MpiCall(double timeout_seconds,
                   const char* problem = "a rank has stopped in the middle of a message, and MPI did not return")
      : watched_(problem, timeout_seconds) {}

 private:
  std::lock_guard<std::recursive_mutex> lock_{MpiProcess::instance().calls};
  WatchedCall watched_;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm source, double timeout_seconds) : timeout_seconds_(timeout_seconds) {
    const MpiCall call(timeout_seconds_);
    MpiProcess::instance().timeout_seconds = std::max(MpiProcess::instance().timeout_seconds, timeout_seconds);
    if (recovers_) survive_closed_sockets();
    MPI_Request duplicated = MPI_REQUEST_NULL;
    check_mpi(MPI_Comm_idup(source, &communicator_, &duplicated), "MPI_Comm_idup");
    Request request = MPI_Request_c2f(duplicated);
    for (IdleTimer idle_timer; !finished(request); idle(idle_timer.elapsed())) {
      if (!idle_timer.is_past(timeout_seconds)) continue;
      exit_without_finalising_mpi();
      throw Error(fmt::format("not every rank made its World within {} seconds", timeout_seconds));
    }
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
  }

  ~MpiTransport() override {
    const MpiCall call(timeout_seconds_);
    if (!abandoned_ && !mpi_says(MPI_Finalized)) MPI_Comm_free(&communicator_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool outlives_ranks() const override { return recovers_; }
  void tolerate_losses() override {
    const MpiCall call(timeout_seconds_);
    MpiProcess::instance().tolerates_losses = true;
  }
  bool may_run_in_background() const override {
    const MpiCall call(timeout_seconds_);
    int level = 0;
    MPI_Query_thread(&level);
    return MpiProcess::instance().starter != 0 || level == MPI_THREAD_MULTIPLE;
  }

  Request send(int to, Tag tag, std::span<const std::byte> bytes) override {
    const MpiCall call(timeout_seconds_);
    MPI_Request request = MPI_REQUEST_NULL;
    const int status = MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, static_cast<int>(tag),
                                 usable(), &request);
    return is_lost(status, "MPI_Isend") ? kLost : MPI_Request_c2f(request);
  }

  std::optional<Arrival> probe(int from, Tag tag) override {
    const MpiCall call(timeout_seconds_);
    int found = 0;
    MPI_Status status;
    const int source = from == kAnyRank ? MPI_ANY_SOURCE : from;
    if (is_lost(MPI_Iprobe(source, static_cast<int>(tag), usable(), &found, &status), "MPI_Iprobe") || found == 0)
      return std::nullopt;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    return Arrival{status.MPI_SOURCE, bytes};
  }

  Request receive(int from, Tag tag, std::span<std::byte> bytes) override {
    const MpiCall call(timeout_seconds_);
    MPI_Request request = MPI_REQUEST_NULL;
    const int status = MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, from, static_cast<int>(tag),
                                 usable(), &request);
    return is_lost(status, "MPI_Irecv") ? kLost : MPI_Request_c2f(request);
  }

  bool finished(Request& handle) override {
    if (handle == kLost) return false;
    const MpiCall call(timeout_seconds_);
    MPI_Request request = MPI_Request_f2c(static_cast<MPI_Fint>(handle));
    int done = 0;
    if (is_lost(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test")) handle = kLost;
    return handle != kLost && done != 0;
  }

  // MPI moves data only while it is called, so there is no waiting but polling. A short wait stays awake; a long one
  // leaves the core to the threads and ranks that have work, and oversleeps by a small part of itself.
  void idle(Clock::duration idle_time) override {
    if (idle_time < std::chrono::milliseconds(1)) return std::this_thread::yield();
    constexpr Clock::duration kShortest = std::chrono::microseconds(50);
    constexpr Clock::duration kLongest = std::chrono::milliseconds(1);
    std::this_thread::sleep_for(std::clamp(idle_time / 16, kShortest, kLongest));
  }

  void abandon(std::shared_ptr<void> buffers) override {
    const MpiCall call(timeout_seconds_);
    abandoned_ = true;
    MpiProcess::instance().abandoned.push_back(std::move(buffers));
  }

 private:
  static constexpr Request kLost = ~Request{0};

  /// Where ranks may die, a transfer that fails is one more that takes for ever.
  bool is_lost(int status, const char* call) const {
    if (!recovers_) check_mpi(status, call);
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
    // Until a death is acknowledged, nothing can be received from "any source".
    if (status != MPI_SUCCESS) MPIX_Comm_failure_ack(communicator_);
#endif
    return status != MPI_SUCCESS;
  }

  MPI_Comm usable() const {
    if (mpi_says(MPI_Finalized)) throw Error("MPI was finalised while a World was still alive");
    return communicator_;
  }

  double timeout_seconds_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  bool recovers_ = launched_with_recovery();
  bool abandoned_ = false;
};

void require_running_mpi() {
  if (!mpi_says(MPI_Initialized) || mpi_says(MPI_Finalized))
    throw Error("a World needs MPI to be initialised, and not yet finalised");
  int level = 0;
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_SERIALIZED) {
    throw Error(
        "Lacuna calls MPI from a thread of its own; in place of MPI_Init, call MPI_Init_thread with "
        "MPI_THREAD_SERIALIZED");
  }
}

/// Waits for every other rank to call this. If some do not, it returns false where that is tolerated, and otherwise
/// ends the process naming them.
bool wait_at_exit_barrier(std::unique_ptr<Transport> transport, MpiProcess& process) {
  Liveness ranks(transport.get(), process.timeout_seconds);
  if (process.tolerates_losses) ranks.tolerate_losses();
  try {
    ranks.leave(0);
    ranks.require_no_failure();
  } catch (const Error& error) {
    end_process(error.what());
  }
  if (ranks.has_lost_ranks()) transport->abandon(ranks.release_buffers());
  return process.abandoned.empty();
}

void finalise_mpi() {
  MpiProcess& process = MpiProcess::instance();
  // A child that was forked inherits this handler, but is not a rank.
  if (process.starter != getpid()) return;
  // After a failure, MPI_Finalize would wait for a rank that may never come. Leaving without it makes mpirun end the
  // job as failed.
  bool finalises = process.abandoned.empty() && !mpi_says(MPI_Finalized);
  // The timer is set only once every rank has done its work, since it also kills a job that is suspended as a whole.
  // The second meeting finds a rank that froze before it had set its timer.
  finalises = finalises && wait_at_exit_barrier(std::move(process.exit_barriers[0]), process);
  die_if_frozen(process.timeout_seconds);
  if (!finalises || !wait_at_exit_barrier(std::move(process.exit_barriers[1]), process)) return;
  const MpiCall call(process.timeout_seconds, "not every rank exited");
  MPI_Finalize();
}

void start_mpi(double timeout_seconds) {
  const MpiCall call(timeout_seconds, "not every rank made its World");
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  MpiProcess& process = MpiProcess::instance();
  process.starter = getpid();
  std::atexit(finalise_mpi);
  for (auto& barrier : process.exit_barriers) barrier = std::make_unique<MpiTransport>(MPI_COMM_WORLD, timeout_seconds);
}

}  // namespace

void exit_without_finalising_mpi() { MpiProcess::instance().abandoned.emplace_back(); }

std::unique_ptr<Transport> job_transport(double timeout_seconds) {
  const Launch launch;
  std::unique_ptr<Transport> transport;
  if (launch.rank && !mpi_says(MPI_Initialized)) start_mpi(timeout_seconds);
  if (mpi_says(MPI_Initialized)) {
    require_running_mpi();
    transport = std::make_unique<MpiTransport>(MPI_COMM_WORLD, timeout_seconds);
  }
  launch.require_joined(transport ? transport->size() : 1);
  return transport;
}

std::unique_ptr<Transport> communicator_transport(int communicator, double timeout_seconds) {
  require_running_mpi();
  MPI_Comm source = MPI_Comm_f2c(communicator);
  if (source == MPI_COMM_NULL || source == MPI_Comm{})
    throw Error("that is not a communicator; pass MPI_Comm_c2f(communicator)");
  return std::make_unique<MpiTransport>(source, timeout_seconds);
}

}  // namespace lacuna::detail
