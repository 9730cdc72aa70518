// The only code that calls MPI.
#include "distributed/mpi_transport.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <mpi.h>
#if OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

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

/// Open MPI 4 writes to TCP sockets with writev, so a rank that dies between two writes would take the writer with it.
void survive_closed_sockets() {
  struct sigaction action {};
  if (sigaction(SIGPIPE, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) std::signal(SIGPIPE, SIG_IGN);
}

/// Starting and ending MPI wait for every rank, and cannot be interrupted. All that a deadline can do is end the
/// process.
void within_timeout(double seconds, const char* what, const std::function<void()>& call) {
  std::promise<void> returned;
  const std::jthread watchdog([&, done = returned.get_future()] {
    constexpr double kStartUpSeconds = 5;
    constexpr double kYear = 3e7;
    const std::chrono::duration<double> limit(std::min(seconds + kStartUpSeconds, kYear));
    if (done.wait_for(limit) == std::future_status::ready) return;
    std::fprintf(stderr, "lacuna: not every rank %s within the timeout of %g seconds\n", what, seconds);
    std::_Exit(1);
  });
  call();
  returned.set_value();
}

/// MPI starts and ends once in a process, however many Worlds there are.
struct MpiLifetime {
  static MpiLifetime& instance() {
    static MpiLifetime lifetime;
    return lifetime;
  }

  // MPI_Finalize would wait for a rank that may never come. Leaving without it makes mpirun end the job as failed.
  ~MpiLifetime() {
    if (!started_here || !abandoned.empty() || mpi_says(MPI_Finalized)) return;
    within_timeout(timeout_seconds, "exited", MPI_Finalize);
  }

  bool started_here = false;
  double timeout_seconds = 0;
  /// Several Worlds may be in use on several threads, and MPI takes one call at a time.
  std::recursive_mutex calls;
  std::vector<std::shared_ptr<void>> abandoned;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm source, double timeout_seconds) {
    const std::lock_guard lock(calls_);
    if (recovers_) survive_closed_sockets();
    MPI_Request duplicated = MPI_REQUEST_NULL;
    check_mpi(MPI_Comm_idup(source, &communicator_, &duplicated), "MPI_Comm_idup");
    Request request = MPI_Request_c2f(duplicated);
    for (const auto start = Clock::now(); !finished(request); idle(Clock::now() - start)) {
      if (seconds_since(start) < timeout_seconds) continue;
      MpiLifetime::instance().abandoned.emplace_back();
      throw Error(fmt::format("not every rank made its World within {} seconds", timeout_seconds));
    }
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &size_);
  }

  ~MpiTransport() override {
    const std::lock_guard lock(calls_);
    if (!abandoned_ && !mpi_says(MPI_Finalized)) MPI_Comm_free(&communicator_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool outlives_ranks() const override { return recovers_; }
  bool may_run_in_background() const override {
    const std::lock_guard lock(calls_);
    int level = 0;
    MPI_Query_thread(&level);
    return MpiLifetime::instance().started_here || level == MPI_THREAD_MULTIPLE;
  }

  Request send(int to, Tag tag, std::span<const std::byte> bytes) override {
    const std::lock_guard lock(calls_);
    MPI_Request request = MPI_REQUEST_NULL;
    const int status = MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, static_cast<int>(tag),
                                 usable(), &request);
    return is_lost(status, "MPI_Isend") ? kLost : MPI_Request_c2f(request);
  }

  std::optional<Arrival> probe(int from, Tag tag) override {
    const std::lock_guard lock(calls_);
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
    const std::lock_guard lock(calls_);
    MPI_Request request = MPI_REQUEST_NULL;
    const int status = MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, from, static_cast<int>(tag),
                                 usable(), &request);
    return is_lost(status, "MPI_Irecv") ? kLost : MPI_Request_c2f(request);
  }

  bool finished(Request& handle) override {
    if (handle == kLost) return false;
    const std::lock_guard lock(calls_);
    MPI_Request request = MPI_Request_f2c(static_cast<MPI_Fint>(handle));
    int done = 0;
    if (is_lost(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test")) handle = kLost;
    return handle != kLost && done != 0;
  }

  // MPI moves data only while it is called, so there is no waiting but polling. A short wait stays awake; a long one
  // leaves the core to the threads and ranks that have work, and oversleeps by a small part of itself.
  void idle(Clock::duration quiet) override {
    if (quiet < std::chrono::milliseconds(1)) return std::this_thread::yield();
    constexpr Clock::duration kShortest = std::chrono::microseconds(50);
    constexpr Clock::duration kLongest = std::chrono::milliseconds(1);
    std::this_thread::sleep_for(std::clamp(quiet / 16, kShortest, kLongest));
  }

  void abandon(std::shared_ptr<void> buffers) override {
    const std::lock_guard lock(calls_);
    abandoned_ = true;
    MpiLifetime::instance().abandoned.push_back(std::move(buffers));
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

  std::recursive_mutex& calls_ = MpiLifetime::instance().calls;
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

}  // namespace

std::unique_ptr<Transport> job_transport(double timeout_seconds) {
  if (!mpi_says(MPI_Initialized)) {
    // Launchers tell their processes through PMIx or PMI.
    if (std::getenv("PMIX_RANK") == nullptr && std::getenv("PMI_RANK") == nullptr) return nullptr;
    int level = 0;
    within_timeout(timeout_seconds, "made its World",
                   [&] { MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level); });
    MpiLifetime::instance().started_here = true;
    MpiLifetime::instance().timeout_seconds = timeout_seconds;
  }
  require_running_mpi();
  return std::make_unique<MpiTransport>(MPI_COMM_WORLD, timeout_seconds);
}

std::unique_ptr<Transport> communicator_transport(int communicator, double timeout_seconds) {
  require_running_mpi();
  MPI_Comm source = MPI_Comm_f2c(communicator);
  if (source == MPI_COMM_NULL || source == MPI_Comm{})
    throw Error("that is not a communicator; pass MPI_Comm_c2f(communicator)");
  return std::make_unique<MpiTransport>(source, timeout_seconds);
}

}  // namespace lacuna::detail
