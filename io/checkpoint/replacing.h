// Replacing a model's files, so that a reader or a kill at any moment finds the whole old model or the whole new one.
// Throughout, `member` is null unless the ranks are groups.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/system/group_member.h"
#include "io/checkpoint/archive.h"

namespace lacuna::io {

/// The files of a full save or of a delta. If there are shards, in the order of their ranks, `whole` is the manifest.
struct SealedSave {
  SafetensorsContents whole{};
  std::vector<SafetensorsContents> shards{};
};

/// A model, a packed model or a delta.
Output output_for(const Metadata& fields);

/// Throws an OverwriteError unless a model or a delta may replace all that it would at `path`: the file or the
/// manifest, and for a model its deltas.
void require_replaceable_model(const std::string& path, Output kind);

void write_sealed(const std::string& path, Output kind, const SafetensorsContents& sealed);

/// Calls `commit`, which must put the file with these `fields` at `path` in one step. For a full save, `deltas` take
/// the place of the old model's deltas in that same step. The caller holds the WriterLock.
void commit_with_deltas(const std::string& path, const Metadata& fields, std::span<const SealedSave> deltas,
                        const std::function<void()>& commit);

/// Saves a model or a delta that is one file. `after_copying` is called once the tensors have been read for the last
/// time, before the wait for the disk. In a group, only the members that write call it.
void save_file(detail::GroupMember* member, const std::string& path, const SafetensorsContents& sealed,
               std::span<const SealedSave> deltas = {}, const std::function<void()>& after_copying = {});

}  // namespace lacuna::io
