#include "distributed/coded/protocol/worker.h"

#include <lacuna/graph/error.h>

#include <tuple>

namespace lacuna::detail {
namespace {

CallSignature broadcast_signature() { return {digest("broadcast")}; }

}  // namespace

bool Worker::advance_send(bool is_about_to_wait) {
  if (!sending_) {
    const auto news = [](const WorkerHeader& status) {
      return std::tuple(status.received, status.round_id.call, status.round_id.origin,
                        status.kind == WorkerHeader::Kind::LEAVING);
    };
    // In the usual step the reply says all there is to say.
    const bool has_news =
        last_sent_.kind != WorkerHeader::Kind::LEAVING && (status_.received - last_sent_.received >= kWindow / 2 ||
                                                           (is_about_to_wait && news(status_) != news(last_sent_)));
    if (!queued_kind_ && !has_news) return false;
    if (queued_kind_) {
      std::swap(outgoing_, queued_);
    } else {
      start_message<WorkerHeader>(outgoing_);
    }
    last_sent_ = status_;
    last_sent_.kind = std::exchange(queued_kind_, {}).value_or(status_.kind);
    last_sent_.statistics_resets = link_.counters().resets();
    last_sent_.statistics = link_.counters().since_reset();
    last_sent_.statistics.bytes_sent += std::ssize(outgoing_.bytes());
    header_of<WorkerHeader>(outgoing_) = last_sent_;
    sending_ = Transfer::sending(outgoing_.bytes(), 0, Tag::CODED, coded_chunk_bytes(link_));
  }
  const bool progress = sending_->advance(link_.transport(), link_.counters().totals);
  if (sending_->is_done()) sending_.reset();
  return progress;
}

bool Worker::advance_receive() {
  if (next_ || is_left_behind()) return false;
  if (!receiving_) receiving_ = Transfer::receiving(incoming_, 0, Tag::CODED, coded_chunk_bytes(link_));
  const bool progress = receiving_->advance(link_.transport(), link_.counters().totals);
  if (!receiving_->is_done()) return progress;
  receiving_.reset();
  next_ = Reader(incoming_.bytes(), 0).get<CoordinatorHeader>();
  ++status_.received;
  return true;
}

/// Takes `next_`, unless it is for a later call or is the answer to a broadcast that this worker is in.
void Worker::take_next() {
  if (!next_) return;
  const RoundId& own = status_.round_id;
  const RoundId& theirs = next_->round_id;
  if (next_->kind == CoordinatorHeader::Kind::END) {
    if (!has_finished_ && own.call >= theirs.call)
      throw Error(
          "rank 0 has finished while this one goes on; rank 0 should decide when to stop, and tell the others with "
          "World::broadcast");
    return;
  }
  if (!has_finished_ && theirs.call > own.call) return;
  if (!has_finished_ && theirs.call == own.call && next_->kind != CoordinatorHeader::Kind::GAP) {
    require_same_call(
        own, next_->kind == CoordinatorHeader::Kind::BROADCAST ? RoundId{.signature = broadcast_signature()} : theirs,
        0);
    if (next_->kind == CoordinatorHeader::Kind::BROADCAST) return;
    if (next_->kind == CoordinatorHeader::Kind::SNAPSHOT) {
      snapshot_ = std::exchange(incoming_, {});
    } else {
      Reader(incoming_.bytes(), 0)
          .require(next_->kind == CoordinatorHeader::Kind::SUM && theirs.round == sums_in_ && sums_in_ < rounds_,
                   "it is out of turn");
      std::swap(sums_[sums_in_++], incoming_);
      queued_kind_.reset();
      if (sending_) sending_->cut_short(sizeof(WorkerHeader));
    }
    sums_origin_ = theirs.origin;
  }
  next_.reset();
}

void Worker::wait(const std::function<bool()>& is_over) {
  Liveness& liveness = link_.liveness();
  liveness.require_no_failure();
  for (IdleTimer idle_timer;;) {
    take_next();
    const bool received = (has_finished_ || !is_over() || sums_in_ < rounds_) && advance_receive();
    take_next();
    const bool over = is_over();
    const bool sent = !is_left_behind() && advance_send(!over && !received && !is_receiving());
    if (received || sent) {
      idle_timer.reset();
    } else if (over) {
      return;
    } else {
      liveness.require_no_failure();
      // While it answers, it is busy, or is waiting for another worker and will say which.
      if (!liveness.hears_from_rank_0(idle_timer)) {
        // It may be this worker that is cut off, while the job goes on.
        liveness.keep_verdicts_from_all(true);
        throw Error(liveness.diagnose_timeout(0));
      }
      link_.transport().idle(idle_timer.elapsed());
    }
  }
}

int64_t Worker::begin_call(int64_t rounds) {
  rounds_ = rounds;
  sums_.resize(std::max<size_t>(sums_.size(), rounds));
  sums_in_ = 0;
  sums_origin_.reset();
  return ++status_.round_id.call;
}

Worker::Task Worker::next_task(const RoundId& round_id) {
  status_.round_id = round_id;
  wait([&] { return snapshot_ || has_all_of_step() || (has_right_weights() && !is_receiving()); });
  if (snapshot_) return Task::RESTORE;
  if (!has_all_of_step()) return Task::COMPUTE;
  return sums_in_ == rounds_ && has_right_weights() ? Task::APPLY : Task::SKIP;
}

const Message* Worker::exchange(int64_t round, Message& reply, double seconds_computing) {
  status_.round_id.round = round;
  status_.seconds_computing = seconds_computing;
  const auto is_settled = [&] { return has_sum(round) || snapshot_ || has_all_of_step(); };
  // A reply that comes after the sum would only take the link from others.
  wait([&] { return is_settled() || !is_receiving(); });
  if (!is_settled()) {
    std::swap(queued_, reply);
    queued_kind_ = WorkerHeader::Kind::REPLY;
    wait(is_settled);
    queued_kind_.reset();
  }
  return has_sum(round) && has_right_weights() && !snapshot_ ? &sums_[round] : nullptr;
}

double Worker::await_broadcast() {
  status_.round_id = {.call = begin_call(0), .signature = broadcast_signature()};
  wait([&] { return next_ || is_left_behind(); });
  if (!next_)
    throw distributed::LeftBehindError("rank 0 has finished without this worker, which was silent for too long");
  // Broadcasts are never dropped, so nothing else can be next.
  if (next_->kind != CoordinatorHeader::Kind::BROADCAST) require_same_call(status_.round_id, {}, 0);
  const double value = next_->value;
  if (next_->round_id.call == status_.round_id.call) next_.reset();
  return value;
}

void Worker::contribute(Message& message) {
  try {
    await_broadcast();
  } catch (const distributed::LeftBehindError&) {
    return;
  }
  std::swap(queued_, message);
  queued_kind_ = WorkerHeader::Kind::CONTRIBUTION;
  wait([&] { return is_left_behind() || (!queued_kind_ && !sending_); });
  queued_kind_.reset();
}

void Worker::finish() {
  if (std::exchange(has_finished_, true) || link_.liveness().failure()) return;
  status_.kind = WorkerHeader::Kind::LEAVING;
  wait([&] { return is_left_behind() || (next_ && last_sent_.kind == WorkerHeader::Kind::LEAVING && !sending_); });
}

}  // namespace lacuna::detail
