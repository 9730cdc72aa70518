// How a delta is tied to the save before it. A chain is a full save and the deltas that follow it.
#pragma once

#include <string>

#include "graph/store/store.h"
#include "io/checkpoint/archive.h"

namespace lacuna::io {

/// A file of weights that were copied from another file has that file's checksum here. The same deltas follow both.
inline constexpr const char* kCopyOfKey = "lacuna.copy_of";

/// Throws unless a delta can be saved from the store, and adds the fields that tie that delta to the last save.
void describe_delta(const detail::Store::Updater& store, const std::string& path, Metadata& fields);
/// Only adds those fields.
void follow(const detail::SavePoint& last, Metadata& fields);
/// Throws unless the archive is a delta that can be loaded into the store as it is now.
void require_next_delta(const detail::Store::Updater& store, const Archive& archive);
/// Throws if the archive is a delta.
void require_full_save(const Archive& archive);

/// The place in its chain of a file that has these fields and this checksum.
detail::SavePoint save_point_of(const Metadata& fields, const std::string& checksum);
inline detail::SavePoint save_point_of(const Archive& file) { return save_point_of(file.fields(), file.checksum()); }

}  // namespace lacuna::io
