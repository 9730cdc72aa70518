// A timeline as a file, which is replaced whole or not at all.
#pragma once

#include <lacuna/graph/profile/profile.h>

#include <string>

namespace lacuna::io {

/// Chrome's trace format, which Perfetto opens: a process for each rank, and a lane for each thread. For the other
/// ranks' lanes, call `distributed::gather_profile` first.
void save_trace(const Profile& profile, const std::string& path);

}  // namespace lacuna::io
