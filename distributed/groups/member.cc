#include "distributed/groups/member.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/random.h"

namespace lacuna::detail::groups {
namespace {

/// A peer's history is compared if it is at most so many collectives behind.
constexpr size_t kPastToRemember = 1 << 14;
constexpr auto kGatherPatience = std::chrono::seconds(2);
/// A late member keeps the messages of so many gathers.
constexpr size_t kGathersToKeep = 4;

}  // namespace

Member::Member(Link& processes, Membership membership, const distributed::GroupOptions& options, JobFolders folders)
    : late_steps(membership.processes()),
      membership_(std::move(membership)),
      needed_(options.reduction),
      post_(processes, membership_,
            {[this](Packet packet) { take(std::move(packet)); },
             [this] {
               quorum_.watch();
               pieces_.send_more();
               journal_.send_more();
             }}),
      quorum_(post_, needed_, std::move(folders)),
      pieces_(post_, needed_, options.backlog_bytes / 2),
      journal_(post_, options.backlog_bytes / 2) {}

void Member::take(Packet packet) {
  if (membership_.group_of(packet.from) == rank()) {
    compare_history(packet.from);
    speaker_.hear(packet.header.status);
  }
  switch (packet.header.kind) {
    case PacketKind::PIECE:
    case PacketKind::EXTRA_PIECE: return pieces_.take(std::move(packet));
    case PacketKind::OUTCOMES:
    case PacketKind::WEIGHTS: return journal_.take(packet);
    case PacketKind::GATHERED:
      Reader({}, packet.from).require(packet.body != nullptr, "it is empty");
      gathered_[packet.header.piece.index][packet.from] = std::move(packet.body);
      if (gathered_.size() > kGathersToKeep) gathered_.erase(gathered_.begin());
      return;
    default: return;
  }
}

void Member::compare_history(int peer) const {
  const Status& status = post_.status_of(peer);
  const auto own = std::ranges::lower_bound(past_, std::pair(status.collectives, uint64_t{0}));
  if (own != past_.end() && own->first == status.collectives && own->second != status.history)
    refuse_different_bytes(membership_.own_process(), peer);
}

void Member::reach(int64_t collectives, uint64_t history) {
  post_.status.collectives = collectives;
  post_.status.history = history_ = history;
  rounds_ = 0;
  past_.emplace_back(collectives, history);
  if (past_.size() > kPastToRemember) past_.pop_front();
  for (const int peer : membership_.peers()) compare_history(peer);
}

void Member::require_taking_part() {
  quorum_.require_taking_part();
  if (post_.is_closed()) throw Error("this World was used after the process had left its group");
  if (is_unwinding_) throw FellBehind();
}

void Member::drop_out_of_reach() {
  quorum_.drop_out(
      fmt::format("rank {} has fallen further behind its group than backlog_bytes allows", membership_.own_process()));
}

void Member::wait_for_groups(int64_t collective, const std::function<bool()>& is_done,
                             const std::function<std::vector<int>()>& groups) {
  std::vector<int> processes;
  const auto awaited = [&] {
    processes.clear();
    for (const int group : groups()) {
      quorum_.require_members(group, collective);
      processes.insert(processes.end(), membership_.members(group).begin(), membership_.members(group).end());
    }
    std::erase(processes, membership_.own_process());
    return processes;
  };
  if (post_.wait(is_done, awaited)) return;
  quorum_.time_out(std::ranges::min(processes, {}, [&](int process) { return post_.status_of(process).collectives; }));
}

void Member::run_round(const RoundMessages& round) {
  require_taking_part();
  ++rounds_;
  const auto add_to_history = [&](uint64_t part) { history_ = mix(history_) + part; };
  if (round.is_all_to_all) {
    for (const int group : round.to) add_to_history(pieces_.send({&group, 1}, round.outgoing(group).bytes()));
  }
  const std::span<const std::byte> own = round.outgoing(rank()).bytes();
  add_to_history(round.is_all_to_all || round.to.empty() ? digest(own) : pieces_.send(round.to, own));

  std::vector<int> missing(round.from.begin(), round.from.end()), undelivered(round.to.begin(), round.to.end());
  const auto is_done = [&] {
    std::erase_if(missing, [&](int group) { return pieces_.receive(group, round.inbox[group]); });
    // MPI moves a long message only while its sender calls MPI.
    std::erase_if(undelivered, [&](int group) { return pieces_.is_delivered(group); });
    if (!missing.empty()) resort_to_journal(round, missing);
    return missing.empty() && undelivered.empty();
  };
  wait_for_groups(post_.status.collectives, is_done, [&] { return missing.empty() ? undelivered : missing; });
  if (!call_ && !round.from.empty()) keep_round(round);
}

void Member::resort_to_journal(const RoundMessages& round, std::vector<int>& missing) {
  const bool is_hopeless = !std::ranges::all_of(missing, [&](int group) { return pieces_.can_arrive(group); });
  if (call_ && !is_hopeless) return;
  if (is_hopeless) journal_.follow();
  const Outcome* const outcome = journal_.find(call_.value_or(rounds_));
  if (outcome == nullptr) {
    if (!is_hopeless || !journal_.is_complete()) return;
    drop_out_of_reach();
  }
  if (call_) {
    outcome->contents().require(outcome->label().collectives > post_.status.collectives,
                                "its call ends before this round");
    is_unwinding_ = true;
    throw FellBehind();
  }
  Reader messages = outcome->contents();
  for (const int group : round.from) {
    const std::span<const std::byte> message = messages.take_list<std::byte>();
    if (std::erase(missing, group) == 0) continue;
    round.inbox[group].clear();
    round.inbox[group].put_all(message);
    pieces_.pass(group);
  }
  has_used_journal_ = true;
}

void Member::keep_round(const RoundMessages& round) {
  int64_t bytes = 0;
  for (const int group : round.from) bytes += std::ssize(round.inbox[group].bytes()) + Message::kAlignment;
  if (!journal_.would_keep(bytes)) return;
  if (journal_.should_wait()) post_.wait([&] { return !journal_.should_wait(); });
  const Outcome outcome(rounds_);
  outcome.label().is_round = 1;
  outcome.message().reserve(int64_t{sizeof(Outcome::Label)} + bytes);
  for (const int group : round.from) outcome.message().put_list<std::byte>(round.inbox[group].bytes());
  keep(outcome);
}

void Member::end_collective(const Message& own) {
  require_taking_part();
  const int64_t collective = post_.status.collectives;
  // A lone group sends nothing, so its members compare what they would have sent, and wait as receivers would.
  reach(collective + 1, size() == 1 ? mix(history_) + digest(own.bytes()) : history_);
  if (size() == 1) {
    post_.tell_peers();
    const auto is_with_us = [&](int peer) {
      const Status& status = post_.status_of(peer);
      return status.collectives > collective || (status.skips_before == kForever && !post_.is_silent(peer));
    };
    const auto are_enough = [&] { return std::ranges::count_if(membership_.peers(), is_with_us) + 1 >= needed_; };
    wait_for_groups(collective, are_enough, [] { return std::vector{0}; });
  }
  if (!call_) finish_call(std::exchange(has_used_journal_, false));
}

void Member::finish_call(bool was_skipped) {
  call_.reset();
  is_unwinding_ = false;
  post_.status.position = post_.status.collectives;
  if (!was_skipped && stale_replicas_.empty() && post_.status.wanted.replica == 0) journal_.stop_following();
  // A member that races through the journal leaves it to the background thread to say how far it is.
  if (was_skipped) return post_.tell_peers_soon();
  journal_.send_more();
  post_.tell_peers();
}

void Member::keep(const Outcome& outcome) {
  // After a failure, a call's Error is no outcome of the program.
  if (post_.link().liveness().failure()) return;
  Outcome::Label& label = outcome.label();
  label.position = post_.status.position;
  label.collectives = post_.status.collectives;
  label.history = post_.status.history;
  journal_.keep(outcome);
}

void Member::end_call(bool is_step) {
  if (!post_.link().liveness().is_needed() || post_.link().liveness().failure()) return call_.reset();
  if (is_step) {
    for (const int peer : late_peers()) ++late_steps[peer];
    ++post_.status.steps;
  }
  finish_call(false);
}

std::optional<Outcome> Member::await_outcome(const std::vector<uint64_t>& keys) {
  const Outcome* found = nullptr;
  const auto is_settled = [&] {
    journal_.follow();
    const auto is_here = [&](uint64_t key) { return (found = journal_.find(key)) != nullptr; };
    return std::ranges::any_of(keys, is_here) || journal_.is_complete();
  };
  if (!is_settled()) {
    const int64_t skips_before = std::exchange(post_.status.skips_before, kForever);
    post_.tell_peers_soon();
    // A peer that computes may take any time. If it is stuck, it times out by itself.
    const auto awaited = [&] {
      const auto is_at_work = [&](int peer) {
        return !post_.is_silent(peer) && !post_.has_left(peer) && post_.status_of(peer).skips_before != kForever;
      };
      return std::ranges::any_of(membership_.peers(), is_at_work) ? std::vector<int>() : membership_.peers();
    };
    if (!post_.wait(is_settled, awaited)) quorum_.time_out(post_.status.helper);
    post_.status.skips_before = skips_before;
    post_.tell_peers_soon();
  }
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

std::optional<Outcome> Member::try_for_outcome(uint64_t key) {
  const auto is_ahead = [&](int peer) {
    return post_.status_of(peer).position > post_.status.position && !post_.is_silent(peer);
  };
  const auto is_settled = [&] {
    journal_.follow();
    return journal_.find(key) != nullptr || journal_.is_complete() ||
           std::ranges::none_of(membership_.peers(), is_ahead);
  };
  post_.wait(is_settled);
  const Outcome* const found = journal_.find(key);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

void Member::adopt(const Outcome& outcome, bool is_step) {
  if (outcome.label().collectives == post_.status.position) return;
  post_.status.skips_before = outcome.label().collectives;
  post_.status.steps += is_step ? 1 : 0;
  reach(outcome.label().collectives, outcome.label().history);
  pieces_.drop_skipped();
  finish_call(true);
}

void Member::set_stale(int64_t replica, bool is_stale) {
  if (is_stale) {
    stale_replicas_.insert(replica);
  } else {
    stale_replicas_.erase(replica);
    if (post_.status.wanted.replica == replica) post_.status.wanted = {};
  }
  post_.status.is_stale = stale_replicas_.empty() ? 0 : 1;
}

std::vector<int> Member::late_peers() const {
  std::vector<int> late;
  std::ranges::copy_if(membership_.peers(), std::back_inserter(late), [&](int peer) {
    const Status& status = post_.status_of(peer);
    return status.position < post_.status.position || status.skips_before > post_.status.position;
  });
  return late;
}

std::map<int, std::shared_ptr<Message>> Member::gather(const Message& message) {
  require_taking_part();
  const int64_t number = ++gathers_;
  const auto copy = std::make_shared<Message>();
  copy->put_all<std::byte>(message.bytes());
  for (const int process : membership_.members(0)) {
    if (process != membership_.own_process() && post_.has_room_for(process))
      post_.send(process, PacketKind::GATHERED, copy->bytes(), copy, {.index = number});
  }
  if (rank() != 0) return {};
  const auto awaited = [&] {
    std::vector<int> processes;
    for (int process = 0; process < membership_.processes(); ++process) {
      if (process != membership_.own_process() && !gathered_[number].contains(process) && !post_.is_silent(process) &&
          !post_.has_left(process))
        processes.push_back(process);
    }
    return processes;
  };
  IdleTimer waited;
  post_.wait([&] { return awaited().empty() || waited.elapsed() > kGatherPatience; }, awaited);
  return std::move(gathered_.extract(number).mapped());
}

}  // namespace lacuna::detail::groups
