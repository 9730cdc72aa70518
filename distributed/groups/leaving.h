// The end of a grouped World. A process stays until no other needs anything from it.
#pragma once

#include <optional>
#include <string>

#include "distributed/groups/quorum.h"

namespace lacuna::detail::groups {

/// Serves the other processes until each has ended or has been given up on, and then closes the Post. With a `reason`,
/// this process stops before the program's end, and counts as lost. A failure is announced, and not thrown.
void leave(Post& post, Quorum& quorum, const std::optional<std::string>& reason);

}  // namespace lacuna::detail::groups
