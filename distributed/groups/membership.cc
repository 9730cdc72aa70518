#include "distributed/groups/membership.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "distributed/transport/liveness.h"

namespace lacuna::detail::groups {

Membership::Membership(std::span<const uint64_t> hosts, int least_members, int own_process)
    : members_(hosts.size() / least_members), group_of_(hosts.size()), own_process_(own_process) {
  std::map<uint64_t, int> first_on;
  for (int process = 0; process < processes(); ++process) first_on.try_emplace(hosts[process], process);
  std::vector<int> by_host(hosts.size());
  std::iota(by_host.begin(), by_host.end(), 0);
  std::ranges::sort(by_host, {}, [&](int process) { return std::pair(first_on[hosts[process]], process); });
  for (int place = 0; place < processes(); ++place) {
    const int process = by_host[place];
    group_of_[process] = place % groups();
    members_[place % groups()].push_back(process);
    if (process == own_process) own_index_ = place / groups();
  }
  peers_ = members(own_group());
  std::erase(peers_, own_process);
}

std::string Membership::describe(int group) const {
  return fmt::format("group {} ({})", group, ranks_text(members(group)));
}

}  // namespace lacuna::detail::groups
