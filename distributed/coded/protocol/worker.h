// A worker's side of a coded run. A worker receives only the messages of its current call, and one message more.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "distributed/coded/protocol/messages.h"
#include "distributed/transport/transfer.h"

namespace lacuna::detail {

class Worker {
 public:
  explicit Worker(Link& link) : link_(link) {}

  /// What the worker must do about the current step.
  enum class Task {
    COMPUTE,
    /// Apply the sums, which have arrived for all the step's rounds.
    APPLY,
    /// Load the snapshot from `take_snapshot`, and call `next_task` again.
    RESTORE,
    /// Skip the step. Its sums were dropped, or were computed from other weights than this worker's.
    SKIP
  };

  /// Returns the call's number.
  int64_t begin_call(int64_t rounds);
  /// Decides what to do next. This waits only for a message that is already arriving, or while the worker's weights are
  /// known to be wrong.
  Task next_task(const RoundId& round_id);
  Message take_snapshot() { return *std::exchange(snapshot_, {}); }

  /// Sends `reply`, unless the round's sum has arrived already. `reply` must have been started with a WorkerHeader. If
  /// it is sent, its memory is swapped for another buffer.
  /// Returns the sum, which is valid until the next call. Returns null if the worker must call `next_task` again.
  const Message* exchange(int64_t round, Message& reply, double seconds_computing);

  double await_broadcast();
  /// The worker's side of `Coordinator::gather`. The message must have been started with a WorkerHeader.
  void contribute(Message& message);
  /// Receives the messages that are still on their way. Calling it again is harmless.
  void finish();

 private:
  bool advance_send(bool is_about_to_wait);
  bool advance_receive();
  void take_next();
  void wait(const std::function<bool()>& is_over);
  bool has_sum(int64_t round) const { return round < sums_in_; }
  bool is_receiving() const { return receiving_ && receiving_->has_begun(); }
  bool is_left_behind() const { return link_.liveness().has_left(0); }
  bool has_right_weights() const {
    return status_.round_id.origin != kNoOrigin &&
           sums_origin_.value_or(status_.round_id.origin) == status_.round_id.origin;
  }
  /// True once nothing more will come for this step.
  bool has_all_of_step() const { return sums_in_ == rounds_ || next_ || is_left_behind(); }

  Link& link_;
  WorkerHeader status_;
  /// The header that this worker last sent to the coordinator.
  WorkerHeader last_sent_;
  bool has_finished_ = false;

  int64_t rounds_ = 0;
  std::deque<Message> sums_;
  int64_t sums_in_ = 0;
  /// The origin of the coordinator's weights. It is set once a sum or a snapshot has arrived for this step.
  std::optional<uint64_t> sums_origin_;
  std::optional<Message> snapshot_;

  Message incoming_;
  std::optional<Transfer> receiving_;
  /// The header of `incoming_`. It is set from when that message has fully arrived until `take_next` takes the message.
  std::optional<CoordinatorHeader> next_;

  Message outgoing_;
  std::optional<Transfer> sending_;
  /// A reply or a contribution that waits until `outgoing_` has been sent.
  Message queued_;
  std::optional<WorkerHeader::Kind> queued_kind_;
};

}  // namespace lacuna::detail
