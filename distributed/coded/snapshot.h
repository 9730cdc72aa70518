// Telling whether a worker's replica equals rank 0's, and making it equal.
#pragma once

#include <cstdint>
#include <vector>

#include "distributed/coded/protocol/messages.h"
#include "graph/runtime/state.h"
#include "graph/system/message.h"

namespace lacuna::detail {

/// The rows that the program has written since the previous step.
struct RecentEdits {
  EditDigests digests{};
  /// The edited variables, each with its list of rows. Empty if `digests.before` is 0.
  std::vector<Change> changes{};
};

/// Call this at the start of a step and before `origin_of`, after which the edits are no longer recent.
RecentEdits recent_edits(const Store::Reader& store, const Lineage& lineage);

/// Folds the edits since the previous step into the lineage's origin, and returns that origin. Returns kNoOrigin for a
/// stale replica.
uint64_t origin_of(Store::Updater& store, Lineage& lineage, int64_t call);

/// Adds a snapshot to the message: the seed, the step count and every variable. If `only` is set, the snapshot holds
/// just those edited rows instead of every variable.
void write_snapshot(Store::Updater& store, const Lineage& lineage, Message& message, const RecentEdits* only = nullptr);
/// Makes this replica equal to the snapshot's. `own` describes this replica's edits. A snapshot of only some rows is
/// refused unless `edited_rows_suffice` for those edits. If the function throws, nothing has changed.
void load_snapshot(Reader snapshot, Store::Updater& store, Lineage& lineage, const EditDigests& own = {});

}  // namespace lacuna::detail
