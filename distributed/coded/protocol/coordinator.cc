#include "distributed/coded/protocol/coordinator.h"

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

Coordinator::Coordinator(Link& link) : link_(link), records_(link.size() - 1) { reset_statistics(); }

void Coordinator::reset_statistics() { statistics_ = {.late_steps = std::vector<int64_t>(link_.size())}; }

JobStatistics Coordinator::statistics() const {
  JobStatistics all = statistics_;
  all.ranks.push_back(link_.counters().since_reset());
  for (const WorkerRecord& record : records_) {
    const bool is_current = record.status.statistics_resets == link_.counters().resets();
    all.ranks.push_back(is_current ? record.status.statistics : distributed::Statistics{});
  }
  return all;
}

bool Coordinator::receive_from(int worker) {
  WorkerRecord& record = records_[worker];
  if (!record.receiving)
    record.receiving = Transfer::receiving(record.incoming, worker + 1, Tag::CODED, coded_chunk_bytes(link_));
  const bool progress = record.receiving->advance(link_.transport(), link_.counters().totals);
  if (!record.receiving->is_done()) return progress;
  record.receiving.reset();
  Reader reader(record.incoming.bytes(), worker + 1);
  const auto status = reader.get<WorkerHeader>();
  reader.require(status.received >= 0 && status.received <= record.sent, "it counts messages that were never sent");
  record.status = status;
  if (record.status.kind == WorkerHeader::Kind::REPLY) {
    std::swap(record.reply, record.incoming);
    record.reply_status = record.status;
    record.reply_time = Clock::now();
  } else if (record.status.kind == WorkerHeader::Kind::CONTRIBUTION) {
    if (status.round_id.call == calls_) record.contribution = std::exchange(record.incoming, {});
  } else if (record.status.kind == WorkerHeader::Kind::LEAVING) {
    // An end that is still in the backlog goes with it.
    record.was_sent_end = record.was_sent_end && record.backlog.empty();
    record.backlog = {};
    send_end(record);
  }
  return true;
}

bool Coordinator::send_to(int worker) {
  WorkerRecord& record = records_[worker];
  const bool has_room =
      record.sent - record.status.received < kWindow || record.status.kind == WorkerHeader::Kind::LEAVING;
  if (!record.sending && !record.backlog.empty() && has_room) {
    record.outgoing = record.backlog.pop();
    record.sending = Transfer::sending(record.outgoing->bytes(), worker + 1, Tag::CODED, coded_chunk_bytes(link_));
    ++record.sent;
  }
  if (!record.sending) return false;
  const bool progress = record.sending->advance(link_.transport(), link_.counters().totals);
  if (record.sending->is_done()) {
    record.sending.reset();
    record.outgoing.reset();
  }
  return progress;
}

bool Coordinator::make_progress() {
  bool progress = false;
  for (int worker = 0; worker < std::ssize(records_); ++worker) {
    while (receive_from(worker)) progress = true;
    while (send_to(worker)) progress = true;
  }
  return progress;
}

double Coordinator::grace_seconds() const {
  constexpr double kLeastSeconds = 2;
  return std::min(link_.options().timeout_seconds, std::max(kLeastSeconds, 3 * longest_step_));
}

bool Coordinator::wait(double seconds, const std::function<bool()>& is_over) {
  for (IdleTimer idle_timer;;) {
    const bool progress = make_progress();
    if (is_over()) return true;
    if (progress) {
      idle_timer.reset();
      continue;
    }
    if (idle_timer.is_past(seconds)) return false;
    link_.transport().idle(idle_timer.elapsed());
  }
}

std::vector<bool> Coordinator::workers_that(const std::function<bool(const WorkerRecord&)>& test) const {
  std::vector<bool> passes(records_.size());
  std::transform(records_.begin(), records_.end(), passes.begin(), test);
  return passes;
}

void Coordinator::send_to_all(const SharedMessage& message) {
  for (WorkerRecord& record : records_) {
    if (!record.was_sent_end) record.backlog.push(message);
  }
}

void Coordinator::send_end(WorkerRecord& record) {
  if (!std::exchange(record.was_sent_end, true))
    record.backlog.push(header_only_message({CoordinatorHeader::Kind::END, {.call = calls_ + 1}}));
}

int64_t Coordinator::begin_step(int64_t backlog_bytes) {
  ++calls_;
  for (WorkerRecord& record : records_) {
    record.is_late = false;
    // Broadcasts that all differ may fill the backlog by themselves, and must not be gone through in every step.
    if (record.backlog.bytes() <= std::max(backlog_bytes, 2 * record.bytes_never_dropped)) continue;
    record.backlog.drop_before(calls_, [](const RoundId& /*round_id*/) { return true; });
    record.bytes_never_dropped = record.backlog.bytes();
  }
  step_began_ = Clock::now();
  return calls_;
}

bool Coordinator::wants_snapshot(const WorkerRecord& record, const RoundId& round_id) const {
  const RoundId& theirs = record.status.round_id;
  // In an earlier call, another origin may only mean that every rank has written weights since.
  const bool differs = theirs.call == calls_ ? theirs.origin != round_id.origin : theirs.origin == kNoOrigin;
  return differs && theirs.replica == round_id.replica && theirs.call > record.snapshot_call && !record.was_sent_end;
}

void Coordinator::collect(const RoundId& round_id, const CodeDesign& code, const WriteSnapshot& write_snapshot,
                          Replies& replies) {
  std::shared_ptr<Message> whole_model;
  std::shared_ptr<Message> edited_rows;
  const auto is_decodable = [&] {
    link_.liveness().require_no_failure();
    for (int worker = 0; worker < code.workers; ++worker) {
      WorkerRecord& record = records_[worker];
      if (record.status.round_id.call == calls_) require_same_call(round_id, record.status.round_id, worker + 1);
      if (!wants_snapshot(record, round_id)) continue;
      const RoundId& theirs = record.status.round_id;
      const bool only_edited_rows = theirs.call == calls_ && edited_rows_suffice(round_id.edits, theirs.edits);
      std::shared_ptr<Message>& snapshot = only_edited_rows ? edited_rows : whole_model;
      if (!snapshot) {
        snapshot = std::make_shared<Message>();
        snapshot->put(CoordinatorHeader{CoordinatorHeader::Kind::SNAPSHOT, round_id});
        write_snapshot(*snapshot, only_edited_rows);
      }
      record.backlog.drop_before(calls_, [&](const RoundId& other) { return other.replica == round_id.replica; });
      record.backlog.push(snapshot);
      record.snapshot_call = calls_;
    }
    replies.present = workers_that([&](const WorkerRecord& record) {
      const RoundId& theirs = record.reply_status.round_id;
      return theirs.call == calls_ && theirs.round == round_id.round && theirs.origin == round_id.origin;
    });
    if (code.can_decode(replies.present)) return true;
    const std::vector<int> gone =
        code.missing_workers(workers_that([](const WorkerRecord& record) { return !record.was_sent_end; }));
    if (gone.empty()) return false;
    throw distributed::StragglerError(
        fmt::format("too many workers have finished while this rank goes on: {}", ranks_text(ranks_of(gone))));
  };
  if (!wait(link_.options().timeout_seconds, is_decodable)) {
    throw distributed::StragglerError(
        fmt::format("{} stayed silent past the timeout of {} seconds, and at most {} of a group may be missing",
                    ranks_text(ranks_of(code.missing_workers(replies.present))), link_.options().timeout_seconds,
                    code.load - code.parts));
  }

  replies.messages.resize(code.workers);
  for (int worker = 0; worker < code.workers; ++worker) {
    WorkerRecord& record = records_[worker];
    record.is_late = record.is_late || !replies.present[worker];
    if (!replies.present[worker]) continue;
    std::swap(replies.messages[worker], record.reply);
    statistics_.reply_bytes += std::ssize(replies.messages[worker].bytes());
  }
}

void Coordinator::publish(const RoundId& round_id, const CodeDesign& code, const std::shared_ptr<Message>& sum) {
  header_of<CoordinatorHeader>(*sum) = {CoordinatorHeader::Kind::SUM, round_id};
  statistics_.sum_bytes += std::ssize(sum->bytes());
  send_to_all(sum);
  // MPI moves data only while it is called, and the next round needs these workers to have begun.
  constexpr double kSeconds = 1;
  wait(std::min(kSeconds, link_.options().timeout_seconds),
       [&] { return code.can_decode(workers_that(std::mem_fn(&WorkerRecord::has_all_messages))); });
}

void Coordinator::count_step() {
  ++statistics_.steps;
  longest_step_ = std::max(longest_step_, seconds_since(step_began_));
  for (const WorkerRecord& record : records_) {
    if (record.is_late) continue;
    statistics_.computing.add(record.reply_status.seconds_computing);
    statistics_.replying.add(
        std::max(0.0, seconds_between(step_began_, record.reply_time) - record.reply_status.seconds_computing));
  }
  const double usual_computing =
      statistics_.computing.total / static_cast<double>(std::max<int64_t>(1, statistics_.computing.finished));
  for (size_t worker = 0; worker < records_.size(); ++worker) {
    if (!records_[worker].is_late) continue;
    ++statistics_.late_steps[worker + 1];
    statistics_.replying.add_unfinished(std::max(0.0, seconds_since(step_began_) - usual_computing));
  }
}

void Coordinator::broadcast(double value) {
  send_to_all(header_only_message({CoordinatorHeader::Kind::BROADCAST, {.call = ++calls_}, value}));
  make_progress();
}

std::map<int, Message> Coordinator::gather() {
  for (WorkerRecord& record : records_) record.contribution.reset();
  broadcast(0);
  wait(grace_seconds(), [&] {
    link_.liveness().require_no_failure();
    return std::ranges::all_of(records_,
                               [](const WorkerRecord& record) { return record.contribution || record.was_sent_end; });
  });
  std::map<int, Message> contributions;
  for (int worker = 0; worker < std::ssize(records_); ++worker) {
    if (auto message = std::exchange(records_[worker].contribution, {}))
      contributions[worker + 1] = *std::move(message);
  }
  return contributions;
}

void Coordinator::finish() {
  if (std::exchange(has_finished_, true)) return;
  Liveness& liveness = link_.liveness();
  // A failure's notice stops the workers. An end message could overtake that notice, and be taken for the cause.
  if (!liveness.failure()) {
    for (WorkerRecord& record : records_) send_end(record);
  }
  const auto is_awaited = [&](int worker) {
    const WorkerRecord& record = records_[worker];
    // A worker's goodbye may overtake its last message.
    const bool is_busy = !record.has_all_messages() || (record.receiving && record.receiving->has_begun());
    return !liveness.has_left(worker + 1) || (!liveness.failure() && is_busy);
  };
  const auto awaited = [&] {
    liveness.poll();
    std::vector<int> ranks;
    for (int worker = 0; worker < std::ssize(records_); ++worker) {
      if (is_awaited(worker)) ranks.push_back(worker + 1);
    }
    return ranks;
  };
  const double timeout = link_.options().timeout_seconds;
  wait(grace_seconds(), [&] { return awaited().empty(); });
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
