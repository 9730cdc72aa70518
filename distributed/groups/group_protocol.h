// The calls of a World whose ranks are groups, beyond its collectives.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "distributed/groups/member.h"
#include "distributed/world/world_state.h"
#include "graph/system/group_member.h"

namespace lacuna::detail::groups {

class GroupProtocol final : public WorldProtocol, public GroupMember {
 public:
  /// Null unless the World's ranks are groups.
  static GroupProtocol* of(WorldState& world) { return dynamic_cast<GroupProtocol*>(&world.protocol()); }

  /// `member` carries the rounds of `world`.
  GroupProtocol(WorldState& world, Member& member, uint64_t job);

  // These run `work` as `GuardedLink::run_guarded` and `GuardedLink::locked` do.
  void guarded(const std::function<void(Member&)>& work);
  template <class Work>
  auto locked(const Work& work) {
    return world_.link().locked([&](Link& /*link*/) { return work(member_); });
  }
  /// A number for a Runtime that joins the group. It is the same on every member, and never 0.
  int64_t new_replica() { return ++replicas_; }

  // These implement the functions of the same names in World and in groups.h.
  bool is_writer();
  bool seems_writer();
  void speak_last(const std::function<void()>& speak);
  std::optional<std::string> leave_group(const std::optional<std::string>& reason);

  void gather(const WriteMessage& write, const ReadMessage& read) override;
  double broadcast(double value) override { return collectives_.broadcast(value); }
  std::vector<int64_t> late_steps() override;
  bool is_coded() const override { return false; }
  void reset_statistics() override;
  JobStatistics gather_statistics() override;
  JobEnd leave_job() override { return {leave_group(std::nullopt)}; }

  uint64_t job() const override { return job_; }
  int group() const override { return member_.rank(); }
  int process() const override { return member_.membership().own_process(); }
  Moment begin_write(const std::string& path) override;
  int place_in_line() override;
  double timeout_seconds() override { return member_.post().link().options().timeout_seconds; }
  bool answers(int process) override;
  bool is_spare(const std::function<bool(int process)>& is_leaving) override;
  void drop_out(const std::string& cause) override;
  void keep_folder(const std::filesystem::path& folder, const std::filesystem::path& target) override;
  void require_no_result(const std::filesystem::path& target, const std::function<bool()>& is_marked) override;

 private:
  /// Moves packets and answers questions while the program is outside the World's calls.
  void progress_in_background(const std::stop_token& stop);
  /// Nothing if the job has not failed. Otherwise, whether this is the first of the processes that are still there.
  std::optional<bool> is_first_survivor();

  WorldState& world_;
  Member& member_;
  const uint64_t job_;
  CollectiveProtocol collectives_{world_.link()};
  std::atomic<int64_t> replicas_ = 0;

  // Use these under the link's lock.
  /// How often each path has been written at the position `writes_at_`.
  std::map<std::string, int64_t> writes_;
  int64_t writes_at_ = 0;
  int64_t steps_at_reset_ = 0;
  std::vector<int64_t> late_steps_at_reset_ = member_.late_steps;
  bool has_called_the_roll_ = false;

  std::jthread progress_thread_;
};

}  // namespace lacuna::detail::groups
