// The outcomes of a member's calls, which it keeps for the peers that have not come so far.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "distributed/groups/post.h"

namespace lacuna::detail::groups {

/// The outcome of a KeptCall, the messages of a round outside any such call, or a Runtime's weights.
class Outcome {
 public:
  struct Label {
    /// The Status's position before the call. With the key, it names the outcome.
    int64_t position = 0;
    uint64_t key = 0;
    /// The Status's fields after the call.
    int64_t collectives = 0;
    uint64_t history = 0;
    int64_t is_round = 0;
  };

  /// Starts an outcome. Add the contents to `message()`.
  explicit Outcome(uint64_t key) { message_->put(Label{.key = key}); }
  /// Throws if the message is too short.
  Outcome(std::shared_ptr<Message> received, int sender);

  Label& label() const { return *reinterpret_cast<Label*>(message_->bytes().data()); }
  Message& message() const { return *message_; }
  const std::shared_ptr<Message>& owner() const { return message_; }
  Reader contents() const { return {message_->bytes().subspan(sizeof(Label)), sender_}; }

 private:
  std::shared_ptr<Message> message_ = std::make_shared<Message>();
  int sender_ = 0;
};

/// A member that needs outcomes follows one peer, its helper, which sends it the journal from its position on.
class Journal {
 public:
  Journal(Post& post, int64_t most_bytes) : post_(post), most_bytes_(most_bytes), next_for_(membership_.processes()) {}

  /// Whether an outcome of about that size would be kept now.
  bool would_keep(int64_t bytes) const;
  void keep(Outcome outcome);
  /// True while the journal is full of rounds that a peer is working through. Such a peer could not do without them.
  bool should_wait();

  /// Starts following the best peer, or changes to a better one.
  void follow();
  void stop_following();
  /// An outcome at this member's position that a helper has sent, or null.
  const Outcome* find(uint64_t key) const;
  /// True if the helper has sent all that it has for this member's position.
  bool is_complete() const;
  /// True if weights with that key have come for a later position, and so have the outcomes until there.
  bool leads_to(uint64_t key) const;
  /// How long the last weights took to arrive.
  Clock::duration time_of_weights() const { return time_of_weights_; }

  // These two are the Post's handlers.
  void take(const Packet& packet);
  void send_more();

 private:
  /// The position of the peer that is furthest behind.
  int64_t first_needed() const;
  void drop_oldest();
  void send_due_outcomes(int peer);

  Post& post_;
  const Membership& membership_ = post_.membership();
  const int64_t most_bytes_;

  std::deque<Outcome> kept_;
  int64_t kept_bytes_ = 0;
  /// Outcomes are numbered in the order of their keeping.
  int64_t first_kept_ = 0;
  /// The position of the last outcome that was dropped.
  int64_t last_dropped_ = -1;
  std::vector<int64_t> next_for_;
  int64_t last_first_needed_ = 0;
  Clock::time_point laggard_moved_at_;

  std::map<std::pair<int64_t, uint64_t>, Outcome> received_;
  Clock::time_point chosen_at_;
  /// These describe the last weights that came.
  Outcome::Label weights_;
  int sender_of_weights_ = 0;
  Clock::duration time_of_weights_{};
};

}  // namespace lacuna::detail::groups
