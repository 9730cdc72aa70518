// Messages between groups. Member i of the sending group sends piece i to every member of the receiving group.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "distributed/groups/erasure_code.h"
#include "distributed/groups/post.h"

namespace lacuna::detail::groups {

/// Throws the error for two processes of one group that should have had the same bytes.
[[noreturn]] void refuse_different_bytes(int process, int other);

/// The messages are those of the collective that the Post's Status is at.
class Pieces {
 public:
  /// It keeps about `most_bytes` of messages for late receivers.
  Pieces(Post& post, int needed, int64_t most_bytes);

  /// Starts sending the next message to each of these groups. Returns the message's digest.
  uint64_t send(std::span<const int> groups, std::span<const std::byte> message);
  /// Whether the last message to that group has gone to enough of its members.
  bool is_delivered(int group) const;

  /// Decodes the next message from that group, if enough pieces are here.
  bool receive(int group, Message& message);
  /// False if too few of that group's members can be expected to send a piece of that message.
  bool can_arrive(int group) const;
  /// Goes on without that message.
  void pass(int group);
  /// Drops the pieces of the collectives that this process has skipped.
  void drop_skipped();

  // These two are the Post's handlers.
  void take(Packet piece);
  void send_more();

 private:
  struct Outgoing {
    std::shared_ptr<Message> padded;
    int64_t bytes = 0;
    uint64_t digest = 0;
    /// The pieces that have been computed, by index.
    std::map<int, std::shared_ptr<Message>> mixtures{};
    /// How many logs hold it.
    int logs = 0;
  };
  struct Logged {
    MessageId id;
    std::shared_ptr<Outgoing> message;
  };
  /// The traffic with one other group.
  struct Channel {
    /// The messages that some member of the group may still need.
    std::deque<Logged> log;
    int64_t log_bytes = 0;
    MessageId next_out;
    MessageId next_in;
    std::map<MessageId, std::vector<Packet>> arrived;
    /// The last few messages that were decoded, each with the label and the sender of one piece.
    std::map<MessageId, std::pair<PieceLabel, int>> decoded;
  };
  /// For one receiver, the first messages of which it has not been sent the usual piece, and the extra pieces.
  struct Cursor {
    MessageId piece;
    MessageId extra_pieces;
  };

  MessageId from_now(MessageId id) const { return std::max(id, {post_.status.collectives, 0}); }
  MessageId first_needed_by(int process) const;
  void send_piece(int process, const Logged& logged, int index, PacketKind kind);
  void send_due_pieces(int process, const Channel& channel);
  bool needs_stand_in(int64_t collective) const;
  /// How many members of the group are done with the oldest message of its log, and how many may still need it.
  std::pair<int, int> done_and_waiting(int group) const;
  void drop_oldest(int group);
  void trim_logs();
  void drop_arrived(Channel& channel);

  Post& post_;
  const Membership& membership_ = post_.membership();
  const ErasureCode code_;
  const int64_t most_bytes_;
  int64_t logged_bytes_ = 0;
  std::vector<Channel> channels_;
  std::vector<Cursor> cursors_;
};

}  // namespace lacuna::detail::groups
