// Saving a checkpoint as a folder: a shard file from each rank, and then a manifest that names them.
#pragma once

#include <span>
#include <string>

#include "graph/system/group_member.h"
#include "graph/system/ranks.h"
#include "io/checkpoint/archive.h"

namespace lacuna::io {

bool is_checkpoint_folder(const std::string& path);
/// Throws an OverwriteError if a sharded checkpoint at `path` would be put among other files than Lacuna's own.
void refuse_folder_of_data(const std::string& path);

/// Collective, if there are `ranks`. Each rank passes the tensors of its own `shard`, which may be none. Only rank 0's
/// `manifest` is used. Whenever a rank dies, `path` holds either what it held before or the whole new
/// checkpoint. Returns the manifest's checksum. `member` is null unless the ranks are groups.
std::string save_folder(const detail::Ranks* ranks, detail::GroupMember* member, const std::string& path,
                        SafetensorsContents manifest, SafetensorsContents shard);

/// Saves files that are sealed already, in one process. `shards` may be empty, and are in the order of their ranks.
void save_sealed_folder(const std::string& path, const SafetensorsContents& manifest,
                        std::span<const SafetensorsContents> shards, std::span<const SafetensorsContents> deltas);

/// Removes a checkpoint and its deltas, whether it is a file or a folder. Other files in the folder stay.
void remove_checkpoint(detail::GroupMember* member, const std::string& path);

/// Throws if a checkpoint could not be saved at `path`. If there are `ranks`, it is collective, and checks
/// that they all can write to one folder there. It leaves nothing behind.
void check_checkpoint_path(const detail::Ranks* ranks, const std::string& path);

}  // namespace lacuna::io
