#include "distributed/coded/star/coordinator.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

namespace lacuna::detail {
namespace {

std::vector<int> ranks_of(std::vector<int> workers) {
  for (int& worker : workers) ++worker;
  return workers;
}

double seconds_between(Clock::time_point from, Clock::time_point to) {
  return std::chrono::duration<double>(to - from).count();
}

}  // namespace

Coordinator::Coordinator(Link& link) : link_(link), followers_(link.size() - 1) { start_period(); }

void Coordinator::start_period() { period_ = {.late_steps = std::vector<int64_t>(link_.size())}; }

JobStatistics Coordinator::period() const {
  JobStatistics period = period_;
  period.ranks.push_back(link_.since_period_began());
  for (const Follower& follower : followers_)
    period.ranks.push_back(follower.status.period == link_.period ? follower.status.statistics
                                                                  : distributed::Statistics{});
  return period;
}

bool Coordinator::receive_from(int worker) {
  Follower& follower = followers_[worker];
  if (!follower.receiving)
    follower.receiving = Transfer::receiving(follower.arriving, worker + 1, Tag::STAR, star_chunk_bytes(link_));
  const bool progress = follower.receiving->advance(link_.transport(), link_.statistics);
  if (!follower.receiving->is_done()) return progress;
  follower.receiving.reset();
  Reader reader(follower.arriving.bytes(), worker + 1);
  const auto status = reader.get<WorkerStatus>();
  reader.require(status.received >= 0 && status.received <= follower.sent, "it counts messages that were never sent");
  follower.status = status;
  if (follower.status.kind == WorkerStatus::Kind::REPLY) {
    std::swap(follower.reply, follower.arriving);
    follower.reply_status = follower.status;
    follower.reply_time = Clock::now();
  } else if (follower.status.kind == WorkerStatus::Kind::CONTRIBUTION) {
    if (status.stamp.call == calls_) follower.contribution = std::exchange(follower.arriving, {});
  } else if (follower.status.kind == WorkerStatus::Kind::LEAVING) {
    // An end that is still in the backlog goes with it.
    follower.was_told_the_end = follower.was_told_the_end && follower.backlog.empty();
    follower.backlog = {};
    tell_the_end(follower);
  }
  return true;
}

bool Coordinator::send_to(int worker) {
  Follower& follower = followers_[worker];
  const bool has_room =
      follower.sent - follower.status.received < kWindow || follower.status.kind == WorkerStatus::Kind::LEAVING;
  if (!follower.sending && !follower.backlog.empty() && has_room) {
    follower.on_its_way = follower.backlog.pop();
    follower.sending = Transfer::sending(*follower.on_its_way, worker + 1, Tag::STAR, star_chunk_bytes(link_));
    ++follower.sent;
  }
  if (!follower.sending) return false;
  const bool progress = follower.sending->advance(link_.transport(), link_.statistics);
  if (follower.sending->is_done()) {
    follower.sending.reset();
    follower.on_its_way.reset();
  }
  return progress;
}

bool Coordinator::pump() {
  bool progress = false;
  for (int worker = 0; worker < std::ssize(followers_); ++worker) {
    while (receive_from(worker)) progress = true;
    while (send_to(worker)) progress = true;
  }
  return progress;
}

double Coordinator::patience() const {
  constexpr double kLeastSeconds = 2;
  return std::min(link_.options().timeout_seconds, std::max(kLeastSeconds, 3 * longest_step_));
}

bool Coordinator::wait(double seconds, const std::function<bool()>& is_over) {
  for (Quiet quiet;;) {
    const bool progress = pump();
    if (is_over()) return true;
    if (progress) {
      quiet.reset();
      continue;
    }
    if (quiet.is_past(seconds)) return false;
    link_.transport().idle(quiet.lasted());
  }
}

std::vector<bool> Coordinator::workers_that(const std::function<bool(const Follower&)>& test) const {
  std::vector<bool> passes(followers_.size());
  std::transform(followers_.begin(), followers_.end(), passes.begin(), test);
  return passes;
}

void Coordinator::send_to_all(const SharedMessage& message) {
  for (Follower& follower : followers_) {
    if (!follower.was_told_the_end) follower.backlog.push(message);
  }
}

void Coordinator::tell_the_end(Follower& follower) {
  if (!std::exchange(follower.was_told_the_end, true))
    follower.backlog.push(bare_message({Dispatch::Kind::END, {.call = calls_ + 1}}));
}

int64_t Coordinator::begin_step(int64_t backlog_bytes) {
  ++calls_;
  for (Follower& follower : followers_) {
    follower.is_late = false;
    // Broadcasts that all differ may fill the backlog by themselves, and must not be gone through in every step.
    if (follower.backlog.bytes() <= std::max(backlog_bytes, 2 * follower.bytes_never_dropped)) continue;
    follower.backlog.drop_before(calls_, [](const Stamp& /*stamp*/) { return true; });
    follower.bytes_never_dropped = follower.backlog.bytes();
  }
  step_began_ = Clock::now();
  return calls_;
}

bool Coordinator::wants_snapshot(const Follower& follower, const Stamp& stamp) const {
  const Stamp& theirs = follower.status.stamp;
  // In an earlier call, another origin may only mean that every rank has written weights since.
  const bool differs = theirs.call == calls_ ? theirs.origin != stamp.origin : theirs.origin == kNoOrigin;
  return differs && theirs.replica == stamp.replica && theirs.call > follower.snapshot_call &&
         !follower.was_told_the_end;
}

void Coordinator::collect(const Stamp& stamp, const CodeDesign& code,
                          const std::function<void(Message&)>& write_snapshot, Replies& replies) {
  std::shared_ptr<Message> snapshot;
  const auto is_decodable = [&] {
    link_.liveness().require_no_failure();
    for (int worker = 0; worker < code.workers; ++worker) {
      Follower& follower = followers_[worker];
      if (follower.status.stamp.call == calls_) require_same_call(stamp, follower.status.stamp, worker + 1);
      if (!wants_snapshot(follower, stamp)) continue;
      if (!snapshot) {
        snapshot = std::make_shared<Message>();
        snapshot->put(Dispatch{Dispatch::Kind::SNAPSHOT, stamp});
        write_snapshot(*snapshot);
      }
      follower.backlog.drop_before(calls_, [&](const Stamp& other) { return other.replica == stamp.replica; });
      follower.backlog.push(snapshot);
      follower.snapshot_call = calls_;
    }
    replies.present = workers_that([&](const Follower& follower) {
      const Stamp& theirs = follower.reply_status.stamp;
      return theirs.call == calls_ && theirs.round == stamp.round && theirs.origin == stamp.origin;
    });
    if (code.can_decode(replies.present)) return true;
    const std::vector<int> gone =
        code.holding_up(workers_that([](const Follower& follower) { return !follower.was_told_the_end; }));
    if (gone.empty()) return false;
    throw distributed::StragglerError(
        fmt::format("too many workers have finished while this rank goes on: {}", ranks_text(ranks_of(gone))));
  };
  if (!wait(link_.options().timeout_seconds, is_decodable)) {
    throw distributed::StragglerError(
        fmt::format("{} stayed silent past the timeout of {} seconds, and at most {} of a group may be missing",
                    ranks_text(ranks_of(code.holding_up(replies.present))), link_.options().timeout_seconds,
                    code.load - code.parts));
  }

  replies.messages.resize(code.workers);
  for (int worker = 0; worker < code.workers; ++worker) {
    Follower& follower = followers_[worker];
    follower.is_late = follower.is_late || !replies.present[worker];
    if (!replies.present[worker]) continue;
    std::swap(replies.messages[worker], follower.reply);
    period_.reply_bytes += std::ssize(replies.messages[worker].bytes());
  }
}

void Coordinator::publish(const Stamp& stamp, const CodeDesign& code, const std::shared_ptr<Message>& sum) {
  head_of<Dispatch>(*sum) = {Dispatch::Kind::SUM, stamp};
  period_.sum_bytes += std::ssize(sum->bytes());
  send_to_all(sum);
  // MPI moves data only while it is called, and the next round needs these workers to have begun.
  constexpr double kSeconds = 1;
  wait(std::min(kSeconds, link_.options().timeout_seconds),
       [&] { return code.can_decode(workers_that(std::mem_fn(&Follower::has_all_messages))); });
}

void Coordinator::count_step() {
  ++period_.steps;
  longest_step_ = std::max(longest_step_, seconds_since(step_began_));
  for (const Follower& follower : followers_) {
    if (follower.is_late) continue;
    period_.computing.add(follower.reply_status.seconds_computing);
    period_.replying.add(
        std::max(0.0, seconds_between(step_began_, follower.reply_time) - follower.reply_status.seconds_computing));
  }
  const double usual_computing =
      period_.computing.total / static_cast<double>(std::max<int64_t>(1, period_.computing.finished));
  for (size_t worker = 0; worker < followers_.size(); ++worker) {
    if (!followers_[worker].is_late) continue;
    ++period_.late_steps[worker + 1];
    period_.replying.add_unfinished(std::max(0.0, seconds_since(step_began_) - usual_computing));
  }
}

void Coordinator::broadcast(double value) {
  send_to_all(bare_message({Dispatch::Kind::BROADCAST, {.call = ++calls_}, value}));
  pump();
}

std::map<int, Message> Coordinator::gather() {
  for (Follower& follower : followers_) follower.contribution.reset();
  broadcast(0);
  wait(patience(), [&] {
    link_.liveness().require_no_failure();
    return std::ranges::all_of(
        followers_, [](const Follower& follower) { return follower.contribution || follower.was_told_the_end; });
  });
  std::map<int, Message> contributions;
  for (int worker = 0; worker < std::ssize(followers_); ++worker) {
    if (auto message = std::exchange(followers_[worker].contribution, {}))
      contributions[worker + 1] = *std::move(message);
  }
  return contributions;
}

void Coordinator::finish() {
  if (std::exchange(has_finished_, true)) return;
  Liveness& liveness = link_.liveness();
  for (Follower& follower : followers_) tell_the_end(follower);
  const auto is_awaited = [&](int worker) {
    const Follower& follower = followers_[worker];
    // A worker's goodbye may overtake its last message.
    const bool is_busy = !follower.has_all_messages() || (follower.receiving && follower.receiving->has_begun());
    return !liveness.has_left(worker + 1) || (!liveness.failure() && is_busy);
  };
  const auto awaited = [&] {
    liveness.poll();
    std::vector<int> ranks;
    for (int worker = 0; worker < std::ssize(followers_); ++worker) {
      if (is_awaited(worker)) ranks.push_back(worker + 1);
    }
    return ranks;
  };
  const double timeout = link_.options().timeout_seconds;
  wait(patience(), [&] { return awaited().empty(); });
  // Where the job would have ended had a worker died, a silent one is alive, and MPI cannot be finalised without it.
  if (!link_.transport().outlives_ranks() && !awaited().empty() && !liveness.failure()) {
    std::fprintf(stderr,
                 "lacuna: waiting up to %g seconds for %s to exit, which mpirun --enable-recovery (in Open MPI 5, "
                 "--with-ft ulfm) would not need\n",
                 timeout, ranks_text(awaited()).c_str());
    if (!wait(timeout, [&] { return awaited().empty() || liveness.failure(); })) {
      liveness.announce_failure(fmt::format(
          "{} did not exit within the timeout of {} seconds; the steps, and whatever was saved, are complete",
          ranks_text(awaited()), timeout));
    }
  }
  for (const int rank : awaited()) liveness.give_up_on(rank);
}

}  // namespace lacuna::detail
