#include "distributed/groups/speaker.h"

#include <algorithm>

namespace lacuna::detail::groups {
namespace {

/// Each member waits so long for every able member that comes before it.
constexpr auto kPatience = std::chrono::milliseconds(100);

}  // namespace

int Speaker::member_in(int64_t term) const {
  const std::vector<int>& members = membership_.members(membership_.own_group());
  return members[static_cast<uint64_t>(term) % members.size()];
}

bool Speaker::seems_able(int process) const {
  const Status& status = post_.status_of(process);
  return !post_.is_silent(process) && status.is_stale == 0 && status.stage != Stage::RETIRED;
}

bool Speaker::is_speaker_at_work() const {
  return seems_able(speaker()) && post_.status_of(speaker()).position >= post_.status.position;
}

int Speaker::place_in_line() const {
  int place = 0;
  for (int64_t term = post_.status.term; member_in(term) != membership_.own_process(); ++term)
    place += seems_able(member_in(term)) ? 1 : 0;
  return place;
}

void Speaker::hear(const Status& status) {
  if (status.term <= post_.status.term) return;
  if (seems_here()) speaks_before_ = status.term_start;
  post_.status.term = status.term;
  post_.status.term_start = status.term_start;
}

void Speaker::await_turn(const std::function<bool()>& is_settled) {
  IdleTimer waited;
  int64_t term = post_.status.term;
  const auto is_over = [&] {
    if (seems_here() || is_settled()) return true;
    const bool is_at_work = is_speaker_at_work();
    if (std::exchange(term, post_.status.term) != post_.status.term || is_at_work) waited.reset();
    if (is_at_work || waited.elapsed() < kPatience * place_in_line()) return false;
    while (!seems_here()) ++post_.status.term;
    post_.status.term_start = post_.status.position;
    post_.tell_peers();
    return true;
  };
  post_.wait(is_over);
}

bool Speaker::is_here() {
  const Status& own = post_.status;
  if (own.is_stale != 0) return false;
  await_turn([&] { return own.position < own.term_start || is_speaker_at_work(); });
  return own.position < own.term_start ? own.position < speaks_before_ : seems_here();
}

bool Speaker::has_last_word() {
  const auto is_said = [&] {
    return std::ranges::any_of(membership_.peers(),
                               [&](int peer) { return post_.status_of(peer).has_spoken_last != 0; });
  };
  // To the others, a member whose weights are out of date is not in line.
  const auto is_in_line = [&] {
    return is_said() || post_.status.is_stale == 0 ||
           std::ranges::none_of(membership_.peers(), [&](int peer) { return seems_able(peer); });
  };
  post_.wait(is_in_line);
  await_turn(is_said);
  return !is_said();
}

}  // namespace lacuna::detail::groups
