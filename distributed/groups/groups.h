// What the trainer in models/ asks of a World that may be grouped, beyond its public interface.
#pragma once

#include <lacuna/distributed/world.h>

#include <functional>
#include <optional>
#include <string>

#include "graph/system/group_member.h"

namespace lacuna::detail::groups {

/// How many groups so many processes form. Throws for options that are impossible, or that need more processes.
int count_groups(int processes, const distributed::GroupOptions& options);
/// What a picture says of the exchanges.
std::string describe_coding(const distributed::GroupOptions& options);

/// Null unless the World's ranks are groups.
GroupMember* member_of(const distributed::World& world);
/// Like `World::is_writer`, but it never waits, and so may name a process that is late.
bool seems_writer(const distributed::World& world);

// These two are only for a grouped World.
/// Every process calls it once, after its last collective. One process calls `speak`. If that one is lost before it has
/// finished, another does.
void speak_last(const distributed::World& world, const std::function<void()>& speak);
/// Leaves the group, and returns the cause if the job fails. With a `reason`, the process counts as lost from now on.
/// The call returns when the job has ended. The World that was grouped has yet to be left.
std::optional<std::string> leave_group(const distributed::World& world, const std::optional<std::string>& reason = {});

}  // namespace lacuna::detail::groups
