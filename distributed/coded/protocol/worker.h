// A worker's side of a coded run. It takes in only the messages of the call that it is in, and one more.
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

  /// What there is to do about the step that has begun.
  enum class Task {
    COMPUTE,
    /// The sums of all its rounds are here.
    APPLY,
    /// Load `take_snapshot`, and ask again.
    RESTORE,
    /// The sums are gone, or are for other weights than this worker's.
    SKIP
  };

  /// Returns the call's number.
  int64_t begin_call(int64_t rounds);
  /// It waits only for a message that is on its way, or while the weights are known to be wrong.
  Task next_task(const RoundId& round_id);
  Message take_snapshot() { return *std::exchange(snapshot_, {}); }

  /// Sends `reply`, which was started with a WorkerHeader and gets other memory in exchange, unless the sum is here
  /// already. Returns the sum, which lasts until the next call, or null if it is time to ask for the `next_task`.
  const Message* exchange(int64_t round, Message& reply, double seconds_computing);

  double await_broadcast();
  /// Its part in `Coordinator::gather`. The message was started with a WorkerHeader.
  void contribute(Message& message);
  /// Takes in what is still on its way. It may be called again.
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
  /// What the coordinator was last sent.
  WorkerHeader last_sent_;
  bool has_finished_ = false;

  int64_t rounds_ = 0;
  std::deque<Message> sums_;
  int64_t sums_in_ = 0;
  /// Of the coordinator's weights, once anything has come for this step.
  std::optional<uint64_t> sums_origin_;
  std::optional<Message> snapshot_;

  Message incoming_;
  std::optional<Transfer> receiving_;
  /// The head of `incoming_`, once that is whole and has not been taken.
  std::optional<CoordinatorHeader> next_;

  Message outgoing_;
  std::optional<Transfer> sending_;
  /// A reply or a contribution that waits for the message before it.
  Message queued_;
  std::optional<WorkerHeader::Kind> queued_kind_;
};

}  // namespace lacuna::detail
