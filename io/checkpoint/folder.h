// Saving a checkpoint as a folder: a shard file from each rank, and then a manifest that names them.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/system/group_member.h"
#include "graph/system/ranks.h"
#include "io/checkpoint/replacing.h"

namespace lacuna::io {

bool is_checkpoint_folder(const std::string& path);
/// Throws an OverwriteError if a sharded checkpoint at `path` would be put among other files than Lacuna's own.
void refuse_folder_of_data(const std::string& path);

/// Collective, if there are `ranks`. Each rank passes the tensors of its own `shard`, which may be none. Only rank 0's
/// `manifest` is used. Whenever a rank dies, `path` holds either what it held before or the whole new
/// checkpoint. Returns the manifest's checksum. `member` is null unless the ranks are groups.
std::string save_folder(const detail::Ranks* ranks, detail::GroupMember* member, const std::string& path,
                        SafetensorsContents manifest, SafetensorsContents shard);

/// Saves files that are sealed already, in one process.
void save_sealed_folder(const std::string& path, const SealedSave& save, std::span<const SealedSave> deltas);

// These three are the steps of a save. `is_folder` says whether `path` was a folder when the save began.
/// Returns the folder that gets the files.
std::filesystem::path make_folder_for(const std::string& path, bool is_folder);
/// Throws unless this process sees the shard of each rank.
void require_shards(const std::filesystem::path& folder, const std::vector<std::string>& checksums);
/// This is the moment at which the new checkpoint replaces the old one.
void commit_folder(const std::string& path, bool is_folder, const Metadata& fields, std::span<const SealedSave> deltas,
                   const std::function<void()>& write_manifest);

/// Removes one file, or a folder's manifest and shards. Returns false if the save is still there.
bool remove_save(const std::string& path);
/// Removes what killed saves and jobs have left of the model at `path`. Throws if another run is writing that model.
/// Call it before the ranks form groups.
void remove_leftovers(const std::string& path);
/// Removes a checkpoint and its deltas, whether it is a file or a folder. Other files in the folder stay.
void remove_checkpoint(detail::GroupMember* member, const std::string& path);

/// Throws if a checkpoint could not be saved at `path`. If there are `ranks`, it is collective, and checks
/// that they all can write to one folder there. It leaves nothing behind.
void check_checkpoint_path(const detail::Ranks* ranks, const std::string& path);

}  // namespace lacuna::io
