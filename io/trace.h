// Saves a profile's timeline. The file is replaced whole or not at all.
#pragma once

#include <lacuna/graph/profile/profile.h>

#include <string>

namespace lacuna::io {

/// Writes Chrome's trace format, which Perfetto opens. The trace has a process for each rank, and a lane for each
/// thread. To include the other ranks, call `distributed::gather_profile` first.
void save_trace(const Profile& profile, const std::string& path);

}  // namespace lacuna::io
