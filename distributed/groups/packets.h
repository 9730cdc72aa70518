// What the processes of a grouped World send each other.
#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <limits>
#include <memory>

#include "graph/system/message.h"

namespace lacuna::detail::groups {

inline constexpr int64_t kForever = std::numeric_limits<int64_t>::max();
inline constexpr int kNobody = -1;

/// Whether a received number may be a count of calls or bytes. Sums of such numbers cannot overflow.
constexpr bool is_count(int64_t number) { return number >= 0 && number < int64_t{1} << 48; }

/// Names one of the messages that one group sends another.
struct MessageId {
  friend auto operator<=>(const MessageId&, const MessageId&) = default;
  MessageId next() const { return {collective, number + 1}; }

  int64_t collective = 0;
  /// How many messages went the same way earlier in the collective.
  int64_t number = 0;
};

enum class Stage : int32_t {
  RUNNING,
  /// It has come to the end of the program.
  FINISHED,
  /// It has stopped before the end. It still passes on what it has.
  RETIRED
};

/// A request for the weights of one Runtime, which the sender had until training step `since`.
struct WeightsWanted {
  /// Zero if nothing is wanted.
  int64_t replica = 0;
  int64_t since = 0;
};

/// What a process says of itself in every packet.
struct Status {
  /// How many collectives it has finished or skipped, and a digest of all that its group sent in them.
  int64_t collectives = 0;
  uint64_t history = 0;
  /// Like `collectives`, but it stands still during a KeptCall, such as a step.
  int64_t position = 0;
  /// How many training steps it has finished or skipped.
  int64_t steps = 0;
  /// It may have sent nothing in the collectives before this one.
  int64_t skips_before = 0;
  WeightsWanted wanted{};
  /// The group's speaker is member `term` modulo the number of members, from position `term_start` on.
  int64_t term = 0;
  int64_t term_start = 0;
  /// The peer whose journal it follows.
  int32_t helper = kNobody;
  Stage stage = Stage::RUNNING;
  int32_t is_stale = 0;
  int32_t has_spoken_last = 0;
};

/// What a process says to one other.
struct Pairwise {
  /// It is done with the earlier messages from the receiver's group.
  MessageId needs{};
  /// It has dropped the earlier messages to the receiver's group.
  MessageId holds{};
  /// It has sent a follower all the outcomes that it has from before this position.
  int64_t outcomes_before = 0;
};

struct PieceLabel {
  MessageId message{};
  int64_t index = 0;
  /// The length and the digest of the whole message.
  int64_t bytes = 0;
  uint64_t digest = 0;
};

enum class PacketKind : int64_t {
  // A receiver that is late is sent only a window of these.
  PIECE,
  NEWS,
  OUTCOMES,
  GATHERED,
  // Each of the rest is bounded by something that the receiver did, or by the job's end.
  REPLY,
  EXTRA_PIECE,
  WEIGHTS,
  LAST
};

struct PacketHeader {
  PacketKind kind = PacketKind::REPLY;
  int64_t body_bytes = 0;
  /// Zero for a piece, which its message's digest covers.
  uint64_t body_digest = 0;
  Status status{};
  Pairwise pairwise{};
  PieceLabel piece{};
  /// How many of the receiver's windowed packets the sender is done with.
  int64_t released = 0;
  /// How often the sender has asked for a reply, and the last such question that it has had from the receiver.
  int64_t asked = 0;
  int64_t answered = 0;
};

struct Packet {
  int from = 0;
  PacketHeader header{};
  /// Null if there is none.
  std::shared_ptr<Message> body{};
  /// When its header came.
  std::chrono::steady_clock::time_point begun{};
};

}  // namespace lacuna::detail::groups
