// How ranks tell each other that they have failed, are still there, or are leaving.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "distributed/transport/transport.h"

namespace lacuna::detail {

/// "rank 2", or "ranks 2, 3".
std::string ranks_text(const std::vector<int>& ranks);

class Liveness {
 public:
  /// The transport is null for a rank that is alone.
  Liveness(Transport* transport, double timeout_seconds);

  /// "rank 2: the cause", once this rank has failed or has heard that another has.
  const std::optional<std::string>& failure() const { return failure_; }
  /// Tells every other rank, unless a failure is known already.
  void announce_failure(std::string_view cause);
  /// Announces that too many ranks are lost, and throws. Every rank will throw a StragglerError.
  [[noreturn]] void fail_for_losses(std::string_view cause);
  /// Throws the failure, which must be known.
  [[noreturn]] void throw_failure() const;

  /// While it is set, that rank is not told of a failure, nor of the ranks that this one gives up on. It is for ranks
  /// that may be going on with the job, out of this one's reach.
  void keep_verdicts_from(int rank, bool keeps) { kept_from_[rank] = keeps; }
  void keep_verdicts_from_all(bool keeps) { kept_from_.assign(kept_from_.size(), keeps); }
  bool keeps_verdicts() const;

  /// Takes in notices and answers roll calls. It never waits.
  void poll();
  /// Polls, and throws if a failure is known, or if a rank has left without taking part
  /// in this rank's `operation`-th collective.
  void check(int64_t operation);

  /// Like `check`, but throws only if a failure is known.
  void require_no_failure();

  /// Call this in the loop that waits for rank 0, which may work alone for longer than the timeout. Now and then it
  /// sends rank 0 a roll call, and an answer resets `idle_timer`. Returns false once a roll call has gone unanswered
  /// for the timeout.
  bool hears_from_rank_0(IdleTimer& idle_timer);
  /// Tells every rank to stop waiting for `rank`.
  void give_up_on(int rank);
  bool has_given_up_on(int rank) const { return silent_[rank]; }
  bool has_lost_ranks() const;
  /// Gives up on the ranks that do not answer within a second, and returns them. Unless `is_after_failure`, the news of
  /// a failure ends the wait.
  std::vector<int> call_the_roll(bool is_after_failure = false);
  /// After a timeout, finds out which ranks are silent, and returns the error message. The `awaited` rank may not be at
  /// fault, because it may itself be waiting for another rank.
  std::string diagnose_timeout(int awaited) { return describe_timeout(call_the_roll(), awaited); }
  std::string describe_timeout(const std::vector<int>& silent, int awaited) const;

  /// Says goodbye after `operations` collectives, and waits for the goodbyes of all ranks but the silent ones.
  void leave(int64_t operations);
  /// From now on, a rank that is late with its goodbye is soon given up on, and that is no failure.
  void tolerate_losses() { tolerates_losses_ = true; }
  /// From now on, the other ranks say goodbye only to rank 0. Rank 0 decides which ranks are worth waiting for.
  void let_rank_0_coordinate() { rank_0_coordinates_ = true; }
  bool has_left(int rank) const { return goodbyes_[rank].has_value(); }
  bool has_left() const { return has_left(rank_); }
  /// Records that the job goes on without this rank.
  void drop_out() { has_dropped_out_ = true; }
  bool is_needed() const { return !has_left() && !has_dropped_out_; }

  /// Hands over the memory of the notices that are under way. Those notices are not looked at again.
  std::shared_ptr<void> release_buffers();

 private:
  enum class Notice : char {
    FAILED = 'F',
    TOO_MANY_LOST = 'L',
    SILENT = 'S',
    ROLL_CALL = '?',
    PRESENT = '!',
    GOODBYE = 'G'
  };

  /// A notice on its way to or from a rank.
  struct PendingNotice {
    int rank = 0;
    std::string text;
    Transport::Request request = 0;
    bool has_arrived = false;
  };

  void tell(int rank, Notice notice, std::string_view text = {});
  void tell_all(Notice notice, std::string_view text = {});

  void announce(Notice kind, std::string_view cause);
  void take(int from, Notice notice, std::string_view text);
  /// Polls until `awaited` is false for every other rank, or until `has_time(idle_timer)` is false. Returns the ranks
  /// that are still awaited.
  template <class Awaited, class HasTime>
  std::vector<int> wait_for(const Awaited& awaited, const HasTime& has_time);

  Transport* transport_;
  int rank_;
  double timeout_seconds_;
  bool rank_0_coordinates_ = false;
  bool has_dropped_out_ = false;
  bool tolerates_losses_ = false;
  std::optional<std::string> failure_;
  Notice kind_of_failure_ = Notice::FAILED;
  /// For each rank that has left, the number of collectives that it took part in.
  std::vector<std::optional<int64_t>> goodbyes_;
  std::vector<bool> present_;
  std::vector<bool> silent_;
  std::vector<bool> kept_from_;
  bool has_asked_rank_0_ = false;
  std::list<PendingNotice> sending_;
  std::list<PendingNotice> receiving_;
};

}  // namespace lacuna::detail
