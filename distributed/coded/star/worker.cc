#include "distributed/coded/star/worker.h"

#include <lacuna/graph/error.h>

#include <tuple>

namespace lacuna::detail {
namespace {

Purpose purpose_of_broadcast() { return {digest("broadcast")}; }

}  // namespace

bool Worker::pump_out(bool is_about_to_wait) {
  if (!sending_) {
    const auto news = [](const WorkerStatus& status) {
      return std::tuple(status.received, status.stamp.call, status.stamp.origin,
                        status.kind == WorkerStatus::Kind::LEAVING);
    };
    // In the usual step the reply says all there is to say.
    const bool has_news =
        told_.kind != WorkerStatus::Kind::LEAVING &&
        (status_.received - told_.received >= kWindow / 2 || (is_about_to_wait && news(status_) != news(told_)));
    if (!queued_kind_ && !has_news) return false;
    if (queued_kind_) {
      std::swap(leaving_, queued_);
    } else {
      start_message<WorkerStatus>(leaving_);
    }
    told_ = status_;
    told_.kind = std::exchange(queued_kind_, {}).value_or(status_.kind);
    told_.period = link_.period;
    told_.statistics = link_.since_period_began();
    told_.statistics.bytes_sent += std::ssize(leaving_.bytes());
    head_of<WorkerStatus>(leaving_) = told_;
    sending_ = Transfer::sending(leaving_, 0, Tag::STAR, star_chunk_bytes(link_));
  }
  const bool progress = sending_->advance(link_.transport(), link_.statistics);
  if (sending_->is_done()) sending_.reset();
  return progress;
}

bool Worker::pump_in() {
  if (next_ || is_left_behind()) return false;
  if (!receiving_) receiving_ = Transfer::receiving(arriving_, 0, Tag::STAR, star_chunk_bytes(link_));
  const bool progress = receiving_->advance(link_.transport(), link_.statistics);
  if (!receiving_->is_done()) return progress;
  receiving_.reset();
  next_ = Reader(arriving_.bytes(), 0).get<Dispatch>();
  ++status_.received;
  return true;
}

/// Takes `next_`, unless it is for a later call or is the answer to a broadcast that this worker is in.
void Worker::take_next() {
  if (!next_) return;
  const Stamp& own = status_.stamp;
  const Stamp& theirs = next_->stamp;
  if (next_->kind == Dispatch::Kind::END) {
    if (!has_finished_ && own.call >= theirs.call)
      throw Error(
          "rank 0 has finished while this one goes on; rank 0 should decide when to stop, and tell the others with "
          "World::broadcast");
    return;
  }
  if (!has_finished_ && theirs.call > own.call) return;
  if (!has_finished_ && theirs.call == own.call && next_->kind != Dispatch::Kind::GAP) {
    require_same_call(own, next_->kind == Dispatch::Kind::BROADCAST ? Stamp{.purpose = purpose_of_broadcast()} : theirs,
                      0);
    if (next_->kind == Dispatch::Kind::BROADCAST) return;
    if (next_->kind == Dispatch::Kind::SNAPSHOT) {
      snapshot_ = std::exchange(arriving_, {});
    } else {
      Reader(arriving_.bytes(), 0)
          .require(next_->kind == Dispatch::Kind::SUM && theirs.round == sums_in_ && sums_in_ < rounds_,
                   "it is out of turn");
      std::swap(sums_[sums_in_++], arriving_);
      queued_kind_.reset();
      if (sending_) sending_->cut_short(sizeof(WorkerStatus));
    }
    sums_origin_ = theirs.origin;
  }
  next_.reset();
}

void Worker::wait(const std::function<bool()>& is_over) {
  Liveness& liveness = link_.liveness();
  liveness.require_no_failure();
  for (Quiet quiet;;) {
    take_next();
    const bool received = (has_finished_ || !is_over() || sums_in_ < rounds_) && pump_in();
    take_next();
    const bool over = is_over();
    const bool sent = !is_left_behind() && pump_out(!over && !received && !is_receiving());
    if (received || sent) {
      quiet.reset();
    } else if (over) {
      return;
    } else {
      liveness.require_no_failure();
      // While it answers, it is busy, or is waiting for another worker and will say which.
      if (!liveness.hears_from_rank_0(quiet)) throw Error(liveness.blame(0));
      link_.transport().idle(quiet.lasted());
    }
  }
}

int64_t Worker::begin_call(int64_t rounds) {
  rounds_ = rounds;
  sums_.resize(std::max<size_t>(sums_.size(), rounds));
  sums_in_ = 0;
  sums_origin_.reset();
  return ++status_.stamp.call;
}

Worker::Task Worker::next_task(const Stamp& stamp) {
  status_.stamp = stamp;
  wait([&] { return snapshot_ || has_all_of_step() || (has_right_weights() && !is_receiving()); });
  if (snapshot_) return Task::RESTORE;
  if (!has_all_of_step()) return Task::COMPUTE;
  return sums_in_ == rounds_ && has_right_weights() ? Task::APPLY : Task::SKIP;
}

const Message* Worker::exchange(int64_t round, Message& reply, double seconds_computing) {
  status_.stamp.round = round;
  status_.seconds_computing = seconds_computing;
  const auto is_settled = [&] { return has_sum(round) || snapshot_ || has_all_of_step(); };
  // A reply that comes after the sum would only take the link from others.
  wait([&] { return is_settled() || !is_receiving(); });
  if (!is_settled()) {
    std::swap(queued_, reply);
    queued_kind_ = WorkerStatus::Kind::REPLY;
    wait(is_settled);
    queued_kind_.reset();
  }
  return has_sum(round) && has_right_weights() && !snapshot_ ? &sums_[round] : nullptr;
}

double Worker::await_broadcast() {
  status_.stamp = {.call = begin_call(0), .purpose = purpose_of_broadcast()};
  wait([&] { return next_ || is_left_behind(); });
  if (!next_)
    throw distributed::LeftBehindError("rank 0 has finished without this worker, which was silent for too long");
  // Broadcasts are never dropped, so nothing else can be next.
  if (next_->kind != Dispatch::Kind::BROADCAST) require_same_call(status_.stamp, {}, 0);
  const double value = next_->value;
  if (next_->stamp.call == status_.stamp.call) next_.reset();
  return value;
}

void Worker::contribute(Message& message) {
  try {
    await_broadcast();
  } catch (const distributed::LeftBehindError&) {
    return;
  }
  std::swap(queued_, message);
  queued_kind_ = WorkerStatus::Kind::CONTRIBUTION;
  wait([&] { return is_left_behind() || (!queued_kind_ && !sending_); });
  queued_kind_.reset();
}

void Worker::finish() {
  if (std::exchange(has_finished_, true) || link_.liveness().failure()) return;
  status_.kind = WorkerStatus::Kind::LEAVING;
  wait([&] { return is_left_behind() || (next_ && told_.kind == WorkerStatus::Kind::LEAVING && !sending_); });
}

}  // namespace lacuna::detail
