// One message on its way to or from one rank.
#pragma once

#include <lacuna/distributed/world.h>

#include <optional>

#include "distributed/transport/transport.h"
#include "graph/system/message.h"

namespace lacuna::detail {

/// A message travels in chunks. The first chunk that is shorter than `chunk_bytes` ends the message. The Message must
/// outlive the Transfer.
class Transfer {
 public:
  static Transfer sending(std::span<const std::byte> message, int to, Tag tag, int64_t chunk_bytes);
  static Transfer receiving(Message& message, int from, Tag tag, int64_t chunk_bytes);

  /// Does what can be done without waiting, and counts the bytes in `statistics`. Returns true if anything happened.
  bool advance(Transport& transport, distributed::Statistics& statistics);
  /// Ends the message after `bytes` bytes. Chunks that have already started are still sent in full.
  void cut_short(int64_t bytes) {
    unsent_ = unsent_.first(std::clamp<int64_t>(bytes - bytes_started_, 0, std::ssize(unsent_)));
  }

  int peer() const { return peer_; }
  bool is_incoming() const { return incoming_ != nullptr; }
  bool has_begun() const { return chunk_ || bytes_started_ > 0; }
  bool is_done() const { return is_last_chunk_ && !chunk_; }

 private:
  Transfer(int peer, Tag tag, int64_t chunk_bytes) : peer_(peer), tag_(tag), chunk_bytes_(chunk_bytes) {}
  bool start_chunk(Transport& transport, distributed::Statistics& statistics);

  int peer_;
  Tag tag_;
  int64_t chunk_bytes_;
  Message* incoming_ = nullptr;
  std::span<const std::byte> unsent_;
  int64_t bytes_started_ = 0;
  std::optional<Transport::Request> chunk_;
  bool is_last_chunk_ = false;
};

}  // namespace lacuna::detail
