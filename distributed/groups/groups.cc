#include "distributed/groups/groups.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "distributed/collectives/collectives.h"
#include "distributed/groups/group_protocol.h"

namespace lacuna {
namespace detail::groups {
namespace {

constexpr int kMostMembers = 32;

/// What each process tells the others when they form groups.
struct Application {
  uint64_t host;
  uint64_t random;
  distributed::GroupOptions options;
};

GroupProtocol* protocol_of(const distributed::World& world) { return GroupProtocol::of(*WorldAccess::state(world)); }

std::vector<Application> apply_to_all(Link& link, const distributed::GroupOptions& options) {
  if (!link.transport().may_run_in_background()) {
    throw Error(
        "grouped: the members of a group answer each other from a thread of their own; initialise MPI with "
        "MPI_THREAD_MULTIPLE, or leave that to Lacuna");
  }
  std::random_device device;
  const std::vector<Application> all =
      all_gather(link, Application{digest_of_host(), uint64_t{device()} << 32 | device(), options});
  const auto other = std::ranges::find_if(all, [&](const Application& one) {
    return one.options.stragglers != options.stragglers || one.options.reduction != options.reduction;
  });
  if (other != all.end()) throw Error(fmt::format("grouped: rank {} has other GroupOptions", other - all.begin()));
  return all;
}

}  // namespace

int count_groups(int processes, const distributed::GroupOptions& options) {
  if (options.stragglers < 0) throw Error(fmt::format("stragglers must be at least 0, not {}", options.stragglers));
  if (options.reduction < 1) throw Error(fmt::format("reduction must be at least 1, not {}", options.reduction));
  if (options.backlog_bytes < 0)
    throw Error(fmt::format("backlog_bytes must be at least 0, not {}", options.backlog_bytes));
  const int64_t members = int64_t{options.stragglers} + options.reduction;
  if (members > kMostMembers)
    throw Error(fmt::format("stragglers + reduction must be at most {} for groups, not {}", kMostMembers, members));
  if (processes > 1 && processes < members) {
    throw Error(fmt::format("a group with stragglers = {} and reduction = {} needs {} ranks, but the job has {}",
                            options.stragglers, options.reduction, members, processes));
  }
  return std::max(1, processes / static_cast<int>(members));
}

std::string describe_coding(const distributed::GroupOptions& options) {
  return fmt::format("coded {} of {}", options.reduction, options.stragglers + options.reduction);
}

GroupMember* member_of(const distributed::World& world) { return protocol_of(world); }

bool seems_writer(const distributed::World& world) {
  GroupProtocol* const group = protocol_of(world);
  return group != nullptr ? group->seems_writer() : world.rank() == 0;
}

void speak_last(const distributed::World& world, const std::function<void()>& speak) {
  protocol_of(world)->speak_last(speak);
}

std::optional<std::string> leave_group(const distributed::World& world, const std::optional<std::string>& reason) {
  return protocol_of(world)->leave_group(reason);
}

}  // namespace detail::groups

distributed::World distributed::World::grouped(const GroupOptions& options) const {
  using namespace detail::groups;  // NOLINT(google-build-using-namespace)
  if (state_->is_grouped()) throw Error("grouped: this World's ranks are groups already");
  if (state_->protocol().is_coded()) throw Error("grouped: this World has a coordinator, since `coded` was given it");
  count_groups(size(), options);
  if (size() == 1) return *this;

  JobFolders folders;
  std::unique_ptr<Member> member;
  uint64_t job = 0;
  state_->link().run({detail::digest("grouped")}, [&](detail::Link& link) {
    const std::vector<Application> all = apply_to_all(link, options);
    std::vector<uint64_t> hosts(all.size());
    std::ranges::transform(all, hosts.begin(), &Application::host);
    job = all.front().random;
    if (link.transport().outlives_ranks()) {
      link.liveness().tolerate_losses();
      link.transport().tolerate_losses();
    }
    member = std::make_unique<Member>(link, Membership(hosts, options.stragglers + options.reduction, rank()), options,
                                      std::move(folders));
  });
  Member& carrier = *member;
  const auto groups = std::make_shared<detail::WorldState>(state_, std::move(member), describe_coding(options));
  groups->replace_protocol(
      [&](detail::Link& /*link*/) { return std::make_unique<GroupProtocol>(*groups, carrier, job); });
  return World(groups);
}

bool distributed::World::is_writer() const {
  detail::groups::GroupProtocol* const group = detail::groups::protocol_of(*this);
  return group != nullptr ? group->is_writer() : rank() == 0;
}

}  // namespace lacuna
