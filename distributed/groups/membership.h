// Which processes form which group.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace lacuna::detail::groups {

/// A process is named by its rank in the World that was grouped.
class Membership {
 public:
  /// Makes as many groups of at least `least_members` as there is room for. `hosts` has a number for each process. The
  /// processes of one host go to different groups, as far as there are groups. Process 0 is the first of group 0.
  Membership(std::span<const uint64_t> hosts, int least_members, int own_process);

  int processes() const { return static_cast<int>(group_of_.size()); }
  int groups() const { return static_cast<int>(members_.size()); }
  const std::vector<int>& members(int group) const { return members_[group]; }
  int group_of(int process) const { return group_of_[process]; }
  /// "group 1 (ranks 1, 3, 5)".
  std::string describe(int group) const;

  int own_process() const { return own_process_; }
  int own_group() const { return group_of(own_process_); }
  /// This process's place among the members of its group.
  int own_index() const { return own_index_; }
  /// The other members of this process's group.
  const std::vector<int>& peers() const { return peers_; }

 private:
  std::vector<std::vector<int>> members_;
  std::vector<int> group_of_;
  int own_process_;
  int own_index_ = 0;
  std::vector<int> peers_;
};

}  // namespace lacuna::detail::groups
