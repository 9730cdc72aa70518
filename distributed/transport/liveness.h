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

  /// Takes in notices and answers roll calls. It never waits.
  void poll();
  /// Polls, and throws if a failure is known, or if a rank has left without taking part
  /// in this rank's `operation`-th collective.
  void check(int64_t operation);

  /// The same, but only a failure throws.
  void require_no_failure();

  /// Call this in the loop that waits for rank 0, which may work alone for longer than the timeout. Now and then it
  /// sends rank 0 a roll call, and an answer resets `idle_timer`. Returns false once a roll call has gone unanswered
  /// for the timeout.
  bool hears_from_rank_0(IdleTimer& idle_timer);
  /// No rank is to wait for this one any more.
  void give_up_on(int rank);
  bool has_lost_ranks() const;
  /// After a timeout, finds out who is silent: the rank that was waited for may itself be waiting for another.
  std::string diagnose_timeout(int awaited);

  /// Says goodbye after `operations` collectives, and waits for the goodbyes of all but the silent.
  void leave(int64_t operations);
  /// From now on, ranks say goodbye to rank 0 alone, and leave it to decide who is worth waiting for.
  void let_rank_0_coordinate() { rank_0_coordinates_ = true; }
  bool has_left(int rank) const { return goodbyes_[rank].has_value(); }

  /// The memory of the notices that are under way. They are not looked at again.
  std::shared_ptr<void> release_buffers();

 private:
  enum class Notice : char { FAILED = 'F', SILENT = 'S', ROLL_CALL = '?', PRESENT = '!', GOODBYE = 'G' };

  /// A notice on its way to or from a rank.
  struct PendingNotice {
    int rank = 0;
    std::string text;
    Transport::Request request = 0;
    bool has_arrived = false;
  };

  void tell(int rank, Notice notice, std::string_view text = {});
  void tell_all(Notice notice, std::string_view text = {});

  void take(int from, Notice notice, std::string_view text);
  /// Polls until no other rank is `awaited`, or until `has_time(quiet)` is false. Returns those that still are.
  template <class Awaited, class HasTime>
  std::vector<int> wait_for(const Awaited& awaited, const HasTime& has_time);

  Transport* transport_;
  double timeout_seconds_;
  bool rank_0_coordinates_ = false;
  std::optional<std::string> failure_;
  /// For each rank that has left, the collectives that it took part in.
  std::vector<std::optional<int64_t>> goodbyes_;
  std::vector<bool> present_;
  std::vector<bool> silent_;
  bool has_asked_rank_0_ = false;
  std::list<PendingNotice> sending_;
  std::list<PendingNotice> receiving_;
};

}  // namespace lacuna::detail
