// One rank's side of a collective: rounds of whole messages, of any length, with a deadline.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "distributed/transport/counters.h"
#include "distributed/transport/liveness.h"
#include "distributed/transport/transport.h"
#include "graph/system/digest.h"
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

/// The messages of one round, by rank.
struct RoundMessages {
  const Message& outgoing(int rank) const { return outbox[is_all_to_all ? rank : own_rank]; }

  int own_rank;
  std::span<const int> to;
  std::span<const int> from;
  bool is_all_to_all;
  std::span<const Message> outbox;
  std::span<Message> inbox;
};

/// Carries the rounds of a Link whose ranks are not those of the transport.
class Carrier {
 public:
  virtual ~Carrier() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual void run_round(const RoundMessages& round) = 0;
  /// `own` is the message that the rank last wrote to itself.
  virtual void end_collective(const Message& own) = 0;
};

class Link {
 public:
  /// With no transport, the rank is alone.
  Link(std::unique_ptr<Transport> transport, const LinkOptions& options);
  /// It shares the transport, the Liveness and the counters of `processes`.
  Link(Link& processes, Carrier& carrier);
  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Starts a collective.
  void begin(const CallSignature& signature);
  void end();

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
  Liveness& liveness() { return process_->liveness; }
  Transport& transport() { return *process_->transport; }
  Counters& counters() const { return process_->counters; }
  const LinkOptions& options() const { return options_; }
  /// A tag for other traffic. Every rank must ask for its tags in the same order.
  Tag new_tag();
  /// Says goodbye to the other ranks. Call it before the link is destroyed; calling it again is harmless. `in_use`
  /// keeps the memory of other transfers alive, in case they never finish.
  void leave(std::shared_ptr<void> in_use);

  /// These are called during a round to keep other traffic moving. Each returns true if the job has got any further.
  std::list<std::function<bool()>> background_progress;

 private:
  struct Process {
    std::unique_ptr<Transport> transport;
    Liveness liveness;
    Counters counters{};
    int tags = 0;
  };

  Link(std::shared_ptr<Process> process, const LinkOptions& options, Carrier* carrier);
  static std::shared_ptr<Process> process_of(std::unique_ptr<Transport> transport, const LinkOptions& options);
  Message& write_to(int rank);
  void run_round(std::span<const int> to, std::span<const int> from, bool is_all_to_all);
  void transfer(const RoundMessages& round);
  void require_signature_of(int from) const;

  std::shared_ptr<Process> process_;
  LinkOptions options_;
  Carrier* carrier_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<int> others_;
  std::vector<Message> outbox_;
  std::vector<Message> inbox_;
  CallSignature signature_;
  int64_t operations_ = 0;
};

}  // namespace lacuna::detail
