// Writing files for a group whose members all come to the same write, at any time or never.
#pragma once

#include <functional>
#include <string>

#include "graph/system/group_member.h"

namespace lacuna::io {

/// Returns once `write` has succeeded on some member of the group, or a later write to `path` has begun anywhere in the
/// job. Usually only one member calls `write`, but another does so too if that one is silent or stuck. An earlier write
/// to `path` can then change nothing any more, provided that it uses only AtomicFile and `remove_file`. Without a
/// `member`, this just calls `write`.
void write_once(detail::GroupMember* member, const std::string& path, const std::function<void()>& write);

/// Says that some member will write to `path`. A process that loses touch with the job can then learn from the file
/// system whether the job goes on, and when it has ended. Any process may call it, even if it cannot write there.
void expect_write(detail::GroupMember* member, const std::string& path);

}  // namespace lacuna::io
