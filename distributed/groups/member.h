// One process of a group that acts as a rank: its rounds, the calls that it skips, and its checks of its peers.
#pragma once

#include <lacuna/distributed/world.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "distributed/groups/journal.h"
#include "distributed/groups/pieces.h"
#include "distributed/groups/quorum.h"
#include "distributed/groups/speaker.h"

namespace lacuna::detail::groups {

/// Unwinds a KeptCall whose messages will not come, once its outcome is here. It is no std::exception, so that nothing
/// on its way takes it for a failure.
struct FellBehind {};

/// Use it only under the lock of the processes' link.
class Member final : public Carrier {
 public:
  Member(Link& processes, Membership membership, const distributed::GroupOptions& options, JobFolders folders);

  int rank() const override { return membership_.own_group(); }
  int size() const override { return membership_.groups(); }
  void run_round(const RoundMessages& round) override;
  void end_collective(const Message& own) override;

  const Membership& membership() const { return membership_; }
  /// How many members a group needs.
  int least_members() const { return needed_; }
  Post& post() { return post_; }
  Quorum& quorum() { return quorum_; }
  Journal& journal() { return journal_; }
  Speaker& speaker() { return speaker_; }

  // A collective KeptCall either runs between these two, or ends with `adopt`.
  void begin_call(uint64_t key) { call_ = key; }
  void end_call(bool is_step);
  bool is_in_call() const { return call_.has_value(); }
  /// Labels an outcome with this member's position, and keeps it for the peers.
  void keep(const Outcome& outcome);
  /// Waits for a peer's outcome with one of these keys, the first by preference.
  /// Returns nothing if the peers have gone on without making such a call, or have dropped its outcome.
  std::optional<Outcome> await_outcome(const std::vector<uint64_t>& keys);
  /// Like `await_outcome`, but it gives up when no peer that answers is ahead.
  std::optional<Outcome> try_for_outcome(uint64_t key);
  /// Goes on from where the outcome's call ended.
  void adopt(const Outcome& outcome, bool is_step);
  /// Records whether a Runtime's weights are out of date. If they are not, none are wanted any more.
  void set_stale(int64_t replica, bool is_stale);
  /// Drops out because the peers no longer have an outcome that this member needs.
  [[noreturn]] void drop_out_of_reach();
  void require_taking_part();

  /// The peers that have not come to the call that is running, or are skipping it.
  std::vector<int> late_peers() const;
  /// For each process, in how many training steps it was one of those.
  std::vector<int64_t> late_steps;

  /// Sends each member of group 0 a message. Those members wait a moment for all, and get them by process.
  std::map<int, std::shared_ptr<Message>> gather(const Message& message);

 private:
  void take(Packet packet);
  void compare_history(int peer) const;
  void reach(int64_t collectives, uint64_t history);
  void finish_call(bool was_skipped);
  /// Takes the messages that are still missing from a peer's journal, if that is due and possible.
  void resort_to_journal(const RoundMessages& round, std::vector<int>& missing);
  void keep_round(const RoundMessages& round);
  void wait_for_groups(int64_t collective, const std::function<bool()>& is_done,
                       const std::function<std::vector<int>()>& groups);

  const Membership membership_;
  const int needed_;
  Post post_;
  Quorum quorum_;
  Pieces pieces_;
  Journal journal_;
  Speaker speaker_{post_};

  /// The history so far in this collective, and after each of the recent ones.
  uint64_t history_ = 0;
  std::deque<std::pair<int64_t, uint64_t>> past_{{0, 0}};
  uint64_t rounds_ = 0;
  bool has_used_journal_ = false;
  std::optional<uint64_t> call_;
  bool is_unwinding_ = false;
  std::set<int64_t> stale_replicas_;

  int64_t gathers_ = 0;
  std::map<int64_t, std::map<int, std::shared_ptr<Message>>> gathered_;
};

}  // namespace lacuna::detail::groups
