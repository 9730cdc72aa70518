#include "distributed/world/world_state.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <cstdio>

#include "distributed/transport/mpi_transport.h"

namespace lacuna::detail {

WorldState::WorldState(std::unique_ptr<Transport> transport, const LinkOptions& options)
    : link_(std::move(transport), options) {
  if (size() == 1) return;
  try {
    link_.run({digest("hardware")}, [this](Link& link) { resources_ = agree_on_hardware(link); });
  } catch (const Error&) {
    // The link has recorded the failure. The first collective call throws it, when the caller has a World to report it
    // with.
  }
  exit_hook_.emplace([this] { leave_without_throwing(); });
}

WorldState::~WorldState() {
  communication_thread_.stop();
  if (size() == 1) return;
  exit_hook_.reset();
  leave_without_throwing();
}

void WorldState::replace_protocol(const std::function<std::unique_ptr<WorldProtocol>(Link&)>& make) {
  link_.locked([&](Link& link) {
    if (!replacement_) replacement_ = make(link);
  });
}

void WorldState::leave_without_throwing() noexcept {
  try {
    if (GuardedLink::is_in_call()) {
      // A signal handler has called `exit`. The interrupted call holds the link, and will never return.
      exit_without_finalising_mpi();
      throw Error(fmt::format("rank {} exits in the middle of a collective call", rank()));
    }
    const bool was_known = link_.locked([this](Link& link) {
      if (std::uncaught_exceptions() > exceptions_at_start_ && !link.liveness().has_left(rank()))
        link.liveness().announce_failure("it is leaving because of an exception; World::fail would tell its cause");
      return link.liveness().failure().has_value();
    });
    const JobEnd end = protocol().leave_job();
    if (!was_known && end.failure) throw Error(*end.failure);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lacuna: %s\n", error.what());
  }
}

}  // namespace lacuna::detail
