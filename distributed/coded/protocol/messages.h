// The messages between the coordinator of a coded run and its workers.
//
// Training steps and broadcasts are both calls, and every rank numbers its calls in one sequence. A step has one or
// more rounds. In each round the workers reply, and the coordinator sends back the sum. A worker gets its messages in
// the order of their calls. A message for a later call therefore tells the worker that the sums of the steps before
// that call were dropped.
#pragma once

#include <fmt/format.h>
#include <lacuna/distributed/world.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cstdint>

#include "distributed/transport/link.h"
#include "graph/system/message.h"

namespace lacuna::detail {

/// The most messages that may be on their way to one worker. Without a limit, a frozen worker would use up MPI's
/// buffers.
inline constexpr int64_t kWindow = 8;

/// The size of a chunk in a coded run. If a sum arrives while a worker is still sending its reply, the reply is cut
/// short at the end of a chunk.
inline int64_t coded_chunk_bytes(const Link& link) { return std::min<int64_t>(link.options().chunk_bytes, 4 << 20); }

/// Describes the rows that the program wrote to one replica between its previous step and this one.
struct EditDigests {
  /// A digest of the replica as it was before those writes. It is 0 if the replica is stale, if this is its first step,
  /// or if a whole variable was written.
  uint64_t before = 0;
  /// A digest of which rows were written, without their values. It is 0 if none were.
  uint64_t rows = 0;
};

/// Whether a worker's replica becomes rank 0's if it takes only the rows that rank 0 wrote. It does if the two were
/// equal before the writes, and the worker wrote either the same rows or none. Both must be in the same call.
inline bool edited_rows_suffice(const EditDigests& rank_0, const EditDigests& worker) {
  return rank_0.before != 0 && worker.before == rank_0.before && (worker.rows == 0 || worker.rows == rank_0.rows);
}

/// Says which call and round a rank is in, and which weights the rank has.
struct RoundId {
  int64_t call = 0;
  int64_t round = 0;
  CallSignature signature{};
  /// These two come from the rank's Lineage. The origin is kNoOrigin if the rank has skipped steps.
  int64_t replica = 0;
  uint64_t origin = 0;
  EditDigests edits{};
};

inline constexpr uint64_t kNoOrigin = 0;

/// The header of a message from the coordinator.
struct CoordinatorHeader {
  enum class Kind : int64_t {
    SUM,
    /// The variables as they were before this call.
    SNAPSHOT,
    /// A broadcast value. The message also stands for every broadcast between the previous message and this call.
    BROADCAST,
    /// Nothing more will come for the calls before this one.
    GAP,
    END
  };

  Kind kind = Kind::END;
  RoundId round_id{};
  double value = 0;
};

/// The header of a message from a worker.
struct WorkerHeader {
  enum class Kind : int64_t {
    STATUS,
    REPLY,
    /// A message for `Coordinator::gather`. In all other respects, that call is a broadcast.
    CONTRIBUTION,
    LEAVING
  };

  Kind kind = Kind::STATUS;
  RoundId round_id{};
  /// How many of the coordinator's messages the worker has received.
  int64_t received = 0;
  double seconds_computing = 0;
  int64_t statistics_resets = 0;
  distributed::Statistics statistics{};
};

/// Empties the message, and then adds room for its header.
template <class Header>
void start_message(Message& message) {
  message.clear();
  message.put(Header{});
}

/// The header of a message. The size is not checked, so this rank must have started the message or called `body_of` on
/// it.
template <class Header>
Header& header_of(const Message& message) {
  return *reinterpret_cast<Header*>(message.bytes().data());
}

template <class Header>
Reader body_of(const Message& message, int from) {
  Reader reader(message.bytes(), from);
  reader.get<Header>();
  return reader;
}

/// Throws unless two ranks that are in the same call are doing the same thing.
inline void require_same_call(const RoundId& own, const RoundId& theirs, int from) {
  if (own.signature.operation != theirs.signature.operation) {
    throw Error(
        fmt::format("rank {} has another graph, or other options, than this one, or is in another call; every rank "
                    "must make the same steps and broadcasts",
                    from));
  }
  // A replica that is about to be replaced may have another step count.
  CallSignature signature = theirs.signature;
  if (own.origin != theirs.origin) signature.rates = own.signature.rates;
  require_same_signature(own.signature, signature, from);
}

}  // namespace lacuna::detail
