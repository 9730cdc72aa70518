#include "distributed/groups/quorum.h"

#include <fmt/format.h>

#include <algorithm>

namespace lacuna::detail::groups {

bool Quorum::has_in_every_group(int least, const Test& test) const {
  for (int group = 0; group < membership_.groups(); ++group) {
    if (std::ranges::count_if(membership_.members(group), test) < least) return false;
  }
  return true;
}

bool Quorum::can_go_on() const {
  return suffice([this](int process) { return post_.status_of(process).stage != Stage::RETIRED; });
}

bool Quorum::is_anyone_at_work() const {
  if (sign_seen_at_ && seconds_since(*sign_seen_at_) < post_.link().options().timeout_seconds) return true;
  return std::ranges::any_of(post_.link().others(),
                             [this](int process) { return !post_.has_left(process) && !post_.is_silent(process); });
}

// A job ends when a member of each group has finished.
bool Quorum::may_have_ended() const {
  return has_in_every_group(
      1, [this](int process) { return is_silent(process) || post_.status_of(process).stage == Stage::FINISHED; });
}

// The notice of the end is lost if its senders exit before this process takes it.
bool Quorum::has_missed_the_end() const {
  if (!may_have_ended()) return false;
  if (folders_.show_an_end()) return true;
  const bool is_stuck = !suffice([this](int process) { return !is_silent(process); });
  return is_stuck && post_.link().transport().outlives_ranks() && !folders_.exist() &&
         has_in_every_group(1, [this](int process) { return post_.has_vanished_in_freeze(process); });
}

void Quorum::watch() {
  const Clock::duration interval = post_.grace() / 4;
  if (post_.now() - watched_at_ < interval || liveness_.failure()) return;
  watched_at_ = post_.now();
  const Test silent = std::bind_front(&Quorum::is_silent, this);
  const bool misses_peer = std::ranges::any_of(membership_.peers(), silent);
  for (const int process : misses_peer ? post_.link().others() : membership_.peers()) post_.ask(process, interval);
  const bool may_be_split = misses_peer && suffice(silent);
  for (const int process : post_.link().others())
    liveness_.keep_verdicts_from(process, may_be_split && silent(process));
  if (!misses_peer) return;

  if (post_.status.stage == Stage::RUNNING) folders_.leave_sign_of_life(membership_.own_process());
  for (const int peer : membership_.peers()) {
    if (silent(peer) && folders_.has_sign_of_life(peer)) sign_seen_at_ = post_.now();
  }
  if (has_missed_the_end()) accept_the_end();
}

void Quorum::accept_the_end() {
  liveness_.keep_verdicts_from_all(true);
  liveness_.give_up_on(membership_.own_process());
}

void Quorum::retire() {
  post_.status.stage = Stage::RETIRED;
  post_.status.skips_before = std::min(post_.status.skips_before, post_.status.collectives);
  post_.status.helper = kNobody;
  for (const int process : post_.link().others()) post_.send(process, PacketKind::REPLY);
}

void Quorum::drop_out(const std::string& cause) {
  dropped_out_ = cause;
  liveness_.drop_out();
  retire();
  throw distributed::LeftBehindError(cause);
}

void Quorum::require_taking_part() {
  if (dropped_out_) throw distributed::LeftBehindError(*dropped_out_);
  if (liveness_.has_given_up_on(membership_.own_process())) post_.require_in_job();
}

void Quorum::require_members(int group, int64_t collective) {
  const std::vector<int>& members = membership_.members(group);
  std::vector<int> gone;
  std::ranges::copy_if(members, std::back_inserter(gone), [&](int process) {
    const Status& status = post_.status_of(process);
    return status.stage != Stage::RUNNING && status.collectives <= collective;
  });
  if (std::ssize(members) - std::ssize(gone) >= needed_) return;
  if (std::ranges::any_of(gone, [&](int process) { return post_.status_of(process).stage == Stage::FINISHED; }))
    throw Error(
        fmt::format("{} finished while this one goes on; every rank must run the same steps", ranks_text(gone)));
  // They may have left because they waited too long for others.
  const std::vector<int> silent = post_.call_the_roll();
  fail_without(silent, fmt::format("{}{} left the job, and {} needs {} of its members",
                                   silent.empty() ? "" : ranks_text(silent) + " stayed silent; ", ranks_text(gone),
                                   membership_.describe(group), needed_));
}

void Quorum::time_out(int awaited) {
  const std::vector<int> silent = post_.call_the_roll();
  const std::string cause =
      fmt::format("{}, and every group needs {} of its members", liveness_.describe_timeout(silent, awaited), needed_);
  const auto is_finisher = [this](int process) {
    return post_.status_of(process).stage == Stage::FINISHED &&
           post_.status_of(process).position > post_.status.position;
  };
  const auto has_finished = [&] { return std::ranges::any_of(post_.link().others(), is_finisher); };
  // If every process answers, no part of the job is out of sight.
  if (silent.empty() && !has_finished()) liveness_.fail_for_losses(cause);
  retire();
  const auto is_decided = [&] {
    for (const int process : post_.link().others()) post_.ask(process, post_.grace());
    return has_finished() || !can_go_on() || !is_anyone_at_work();
  };
  post_.wait(is_decided);
  if (!has_finished()) fail_without(silent, cause);
  drop_out(fmt::format("the job has finished without rank {}, which was late", membership_.own_process()));
}

void Quorum::end_without(const std::vector<int>& processes) {
  liveness_.keep_verdicts_from_all(false);
  for (const int process : processes) liveness_.give_up_on(process);
}

void Quorum::fail_without(const std::vector<int>& processes, const std::string& cause) {
  liveness_.keep_verdicts_from_all(can_go_on());
  for (const int process : processes) liveness_.give_up_on(process);
  liveness_.fail_for_losses(cause);
}

bool Quorum::may_be_result(const std::filesystem::path& target) {
  if (!folders_.is_new(target)) return false;
  // A job that has failed may have saved what it had, and ended.
  if (liveness_.failure() || post_.is_closed()) return true;
  post_.call_the_roll();
  return may_have_ended() || !suffice([this](int process) { return !is_silent(process); });
}

}  // namespace lacuna::detail::groups
