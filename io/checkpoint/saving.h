// From a Snapshot to the contents of files.
#pragma once

#include <string>

#include "graph/store/snapshot.h"
#include "graph/system/ranks.h"
#include "io/checkpoint/archive.h"

namespace lacuna::io {

/// When a value that is not finite makes a save throw.
enum class FiniteCheck { NEVER, AT_ONCE, WHILE_WRITING };

/// Adds the sharded variables to `shard`, and all else to `whole`. The tensors borrow the snapshot. `path` is for
/// errors.
void add_variables(detail::Snapshot& snapshot, FiniteCheck check, const std::string& path, SafetensorsContents& whole,
                   SafetensorsContents& shard);

/// True for the fields that a save adds to those of its extras, apart from the checksums of the extras.
bool is_about_variables(const std::string& field);

/// Collective. Call it before a delta's snapshot, since the shard files of a keyed table must either all replace its
/// keys, or all change them.
void agree_on_changes(detail::Store::Updater& store, const detail::Ranks* owners);

}  // namespace lacuna::io
