#include "distributed/groups/group_protocol.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "distributed/groups/leaving.h"

namespace lacuna::detail::groups {

GroupProtocol::GroupProtocol(WorldState& world, Member& member, uint64_t job)
    : world_(world),
      member_(member),
      job_(job),
      progress_thread_(std::bind_front(&GroupProtocol::progress_in_background, this)) {}

void GroupProtocol::progress_in_background(const std::stop_token& stop) {
  constexpr std::chrono::microseconds kWhenQuiet(5000), kWhenBusy(500);
  std::mutex mutex;
  std::unique_lock asleep(mutex);
  std::condition_variable_any alarm;
  for (bool is_busy = false;
       !alarm.wait_for(asleep, stop, is_busy ? kWhenBusy : kWhenQuiet, [&] { return stop.stop_requested(); });) {
    is_busy = false;
    world_.link().if_unlocked([&](Link& link) {
      try {
        Post& post = member_.post();
        link.liveness().poll();
        if (link.liveness().failure() || post.is_closed()) return;
        is_busy = post.progress();
      } catch (const std::exception& error) {
        link.liveness().announce_failure(error.what());
      }
    });
  }
}

void GroupProtocol::guarded(const std::function<void(Member&)>& work) {
  world_.link().run_guarded([&](Link& /*link*/) { work(member_); });
}

std::optional<bool> GroupProtocol::is_first_survivor() {
  return world_.link().locked([this](Link& link) -> std::optional<bool> {
    Liveness& liveness = link.liveness();
    if (!liveness.failure()) return std::nullopt;
    if (!std::exchange(has_called_the_roll_, true) && !liveness.has_left()) liveness.call_the_roll(true);
    int first = 0;
    while (first < process() && liveness.has_given_up_on(first)) ++first;
    return first == process() && !liveness.has_given_up_on(first);
  });
}

bool GroupProtocol::is_writer() {
  if (const std::optional<bool> is_first = is_first_survivor()) return *is_first;
  if (group() != 0) return false;
  bool is_here = false;
  try {
    guarded([&](Member& member) {
      member.require_taking_part();
      is_here = member.speaker().is_here();
    });
  } catch (const Error&) {
    return is_first_survivor().value_or(false);
  }
  return is_here;
}

bool GroupProtocol::seems_writer() {
  return group() == 0 && locked([](Member& member) { return member.speaker().seems_here(); });
}

void GroupProtocol::speak_last(const std::function<void()>& speak) {
  if (group() != 0) return;
  bool is_here = false;
  guarded([&](Member& member) {
    member.require_taking_part();
    is_here = member.speaker().has_last_word();
  });
  if (is_here) speak();
  guarded([](Member& member) {
    member.post().status.has_spoken_last = 1;
    member.post().tell_peers();
  });
}

std::optional<std::string> GroupProtocol::leave_group(const std::optional<std::string>& reason) {
  locked([&](Member& member) { leave(member.post(), member.quorum(), reason); });
  // After a failure, the roll call spares the processes a wait for those that are dead.
  is_first_survivor();
  return world_.link().locked([](Link& link) { return link.liveness().failure(); });
}

void GroupProtocol::gather(const WriteMessage& write, const ReadMessage& read) {
  Message own;
  write(own);
  guarded([&](Member& member) {
    for (const auto& [process, message] : member.gather(own)) read({message->bytes(), process}, process);
  });
}

std::vector<int64_t> GroupProtocol::late_steps() {
  return locked([this](Member& member) {
    std::vector<int64_t> steps = member.late_steps;
    std::ranges::transform(steps, late_steps_at_reset_, steps.begin(), std::minus());
    return steps;
  });
}

void GroupProtocol::reset_statistics() {
  collectives_.reset_statistics();
  locked([this](Member& member) {
    steps_at_reset_ = member.post().status.steps;
    late_steps_at_reset_ = member.late_steps;
  });
}

JobStatistics GroupProtocol::gather_statistics() {
  JobStatistics all{.late_steps = late_steps()};
  all.ranks.resize(all.late_steps.size());
  world_.link().locked([&](Link& link) {
    all.ranks[process()] = link.counters().since_reset();
    all.steps = member_.post().status.steps - steps_at_reset_;
  });
  const auto write = [&](Message& message) {
    message.put(all.ranks[process()]);
    message.put_all<int64_t>(all.late_steps);
  };
  gather(write, [&](Reader message, int from) {
    all.ranks[from] = message.get<distributed::Statistics>();
    std::ranges::transform(message.take<int64_t>(std::ssize(all.late_steps)), all.late_steps, all.late_steps.begin(),
                           std::ranges::max);
    message.finish();
  });
  return all;
}

GroupMember::Moment GroupProtocol::begin_write(const std::string& path) {
  return locked([&](Member& member) {
    const int64_t collectives = member.post().status.collectives;
    if (std::exchange(writes_at_, collectives) != collectives) writes_.clear();
    return Moment{collectives, !member.post().link().liveness().failure(), writes_[path]++};
  });
}

int GroupProtocol::place_in_line() {
  return locked([](Member& member) { return member.speaker().place_in_line(); });
}

bool GroupProtocol::answers(int process) {
  return locked([&](Member& member) {
    Post& post = member.post();
    post.progress();
    // After a failure there are no packets, but there has been a roll call.
    return post.is_closed() || post.link().liveness().failure() ? !post.link().liveness().has_given_up_on(process)
                                                                : !post.is_silent(process);
  });
}

bool GroupProtocol::is_spare(const std::function<bool(int process)>& is_leaving) {
  return locked([&](Member& member) {
    const Post& post = member.post();
    const auto stays = [&](int peer) { return !post.has_left(peer) && !post.is_silent(peer) && !is_leaving(peer); };
    return std::ranges::count_if(post.membership().peers(), stays) >= member.least_members();
  });
}

void GroupProtocol::drop_out(const std::string& cause) {
  locked([&](Member& member) { member.quorum().drop_out(cause); });
}

void GroupProtocol::keep_folder(const std::filesystem::path& folder, const std::filesystem::path& target) {
  const Liveness* const liveness = locked([&](Member& member) {
    member.quorum().folders().add(folder, target);
    return &member.post().link().liveness();
  });
  world_.processes().at_end(folder, [folder, liveness, own = process()] {
    if (Quorum::may_clean_up(*liveness, own)) JobFolders::remove(folder);
  });
}

void GroupProtocol::require_no_result(const std::filesystem::path& target, const std::function<bool()>& is_marked) {
  if (is_marked()) return;
  locked([&](Member& member) {
    // A writer leaves its mark before it changes the target, so the marks must be looked at last.
    if (!member.quorum().may_be_result(target) || is_marked()) return;
    member.quorum().accept_the_end();
    member.quorum().require_taking_part();
  });
}

}  // namespace lacuna::detail::groups
