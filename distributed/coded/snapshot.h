// Telling whether a worker's replica equals rank 0's, and making it equal.
#pragma once

#include <cstdint>
#include <vector>

#include "distributed/coded/protocol/messages.h"
#include "distributed/transport/message.h"
#include "graph/runtime/state.h"

namespace lacuna::detail {

/// The rows that the program has written since the previous step.
struct RecentEdits {
  EditDigests digests{};
  /// Each has its list of rows. Empty if `digests.before` is 0.
  std::vector<Change> changes{};
};

/// Call this at the start of a step and before `origin_of`, after which the edits are no longer recent.
RecentEdits recent_edits(const Store::Reader& store, const Lineage& lineage);

/// Folds the edits since the previous step into the lineage's origin, and returns that origin. Returns kNoOrigin for a
/// stale replica.
uint64_t origin_of(Store::Updater& store, Lineage& lineage, int64_t call);

/// Adds a snapshot to the message: the seed, the step count and every variable. With `only`, it holds just those rows.
void write_snapshot(Store::Updater& store, const Lineage& lineage, Message& message, const RecentEdits* only = nullptr);
/// Makes this replica equal to the snapshot's. A snapshot of some rows is refused unless those rows suffice for a
/// replica with the edits `own`. If it throws, nothing has changed.
void load_snapshot(Reader snapshot, Store::Updater& store, Lineage& lineage, const EditDigests& own = {});

}  // namespace lacuna::detail
