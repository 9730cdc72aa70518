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

WorldState::WorldState(std::shared_ptr<WorldState> processes, std::unique_ptr<Carrier> carrier, std::string coding)
    : processes_(std::move(processes)),
      carrier_(std::move(carrier)),
      coding_(std::move(coding)),
      link_(processes_->link_, *carrier_),
      resources_(processes_->resources_),
      exit_hook_(std::in_place, [this] { leave_without_throwing(); }) {}

std::shared_ptr<WorldState> WorldState::preview(std::string coding) {
  auto world = std::make_shared<WorldState>(nullptr, LinkOptions{});
  world->coding_ = std::move(coding);
  return world;
}

WorldState::~WorldState() {
  communication_thread_.stop();
  if (!exit_hook_) return;
  exit_hook_.reset();
  leave_without_throwing();
  replacement_.reset();
  // The carrier has a part in the link of the processes.
  link_.locked([this](Link& /*link*/) { carrier_.reset(); });
}

void WorldState::at_end(const std::string& name, std::function<void()> clean_up) {
  link_.locked([&](Link& /*link*/) { clean_ups_.try_emplace(name, std::move(clean_up)); });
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
      if (std::uncaught_exceptions() > exceptions_at_start_ && link.liveness().is_needed())
        link.liveness().announce_failure("it is leaving because of an exception; World::fail would tell its cause");
      return link.liveness().failure().has_value();
    });
    const JobEnd end = protocol().leave_job();
    for (const auto& [name, clean_up] : link_.locked([this](Link& /*link*/) { return std::exchange(clean_ups_, {}); }))
      clean_up();
    if (!was_known && end.failure) throw Error(*end.failure);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lacuna: %s\n", error.what());
  }
}

}  // namespace lacuna::detail
