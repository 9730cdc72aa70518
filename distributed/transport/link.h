// One rank's side of a collective: rounds of whole messages, of any length, with a deadline.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "distributed/transport/counters.h"
#include "distributed/transport/digest.h"
#include "distributed/transport/liveness.h"
#include "distributed/transport/transport.h"
#include "graph/system/message.h"

namespace lacuna::detail {

struct LinkOptions {
  double timeout_seconds = 0;
  /// A longer message is sent in chunks of this size, because MPI counts bytes in an int.
  int64_t chunk_bytes = 256 << 20;
};

/// What ranks must agree on for their messages to belong together. Every message starts with a CallSignature.
struct CallSignature {
  /// A digest of the kind of collective and its settings.
  uint64_t operation = 0;
  /// A digest of the step's batch.
  uint64_t batch = 0;
  /// A digest of the step's learning rates.
  uint32_t rates = 0;
  /// The instruction set that computes the step. Another World of the process may have narrowed it.
  uint32_t instructions = 0;
};

/// Throws if the signatures differ. The error says what differs.
void require_same_signature(const CallSignature& own, const CallSignature& theirs, int from);

class Link {
 public:
  /// With no transport, the rank is alone.
  Link(std::unique_ptr<Transport> transport, const LinkOptions& options);
  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Starts a collective.
  void begin(const CallSignature& signature);

  /// Adds to the signature a decision that the ranks have made since `begin`, and must also agree on.
  void extend_signature(uint64_t decision) { signature_.operation += decision; }

  /// Starts a separate message of this round for each rank, this rank included.
  std::vector<Message*> write_to_each();
  /// Starts a single message that goes to all the receivers of this round. It is also this rank's message to itself.
  Message& write() { return write_to(rank_); }

  // Each of these runs one round, and returns when all the round's messages have been sent and received.
  /// Sends `write()`'s message to the ranks `to`, and receives from the ranks `from`.
  void exchange(std::span<const int> to, std::span<const int> from) { run_round(to, from, false); }
  /// Sends `write()`'s message to every rank.
  void allgather() { run_round(others_, others_, false); }
  /// Sends each rank its message from `write_to_each`.
  void all_to_all() { run_round(others_, others_, true); }

  /// The message that rank `from` sent in the last round. This rank's own message is valid until the next `write`.
  Reader read(int from) const;
  /// The last round's message from every rank, by rank.
  std::vector<Reader> read_all() const;

  const std::vector<int>& others() const { return others_; }
  Liveness& liveness() { return liveness_; }
  Transport& transport() { return *transport_; }
  const LinkOptions& options() const { return options_; }
  /// Says goodbye to the other ranks. Call it before the link is destroyed; calling it again is harmless. `in_use`
  /// keeps the memory of other transfers alive, in case they never finish.
  void leave(std::shared_ptr<void> in_use);

  Counters counters;
  /// Called during a round to keep other traffic moving. It returns true if anything happened.
  std::function<bool()> background_progress;

 private:
  Message& write_to(int rank);
  void run_round(std::span<const int> to, std::span<const int> from, bool is_all_to_all);

  std::unique_ptr<Transport> transport_;
  LinkOptions options_;
  int rank_;
  int size_;
  std::vector<int> others_;
  Liveness liveness_;
  std::vector<Message> outbox_;
  std::vector<Message> inbox_;
  CallSignature signature_;
  int64_t operations_ = 0;
};

}  // namespace lacuna::detail
