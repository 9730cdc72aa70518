// Writing files for a group whose members all come to the same write, at any time or never.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "graph/system/group_member.h"

namespace lacuna::io {

/// Returns once `write` has succeeded on some member of the group, or a later write to `path` has begun anywhere in the
/// job. Usually only one member calls `write`, but another does so too if that one is silent or stuck. An earlier write
/// to `path` can then change nothing any more, provided that it uses only AtomicFile and `remove_file`. Without a
/// `member`, this just calls `write`.
void write_once(detail::GroupMember* member, const std::string& path, const std::function<void()>& write);

/// A write's place among the job's writes to one path.
struct WriteTurn {
  detail::GroupMember* member = nullptr;
  detail::GroupMember::Moment moment{};
};
/// For a write that one chosen member makes later, maybe on another thread. Every member calls it at the same point.
WriteTurn begin_turn(detail::GroupMember& member, const std::string& path);
/// Calls `write`, unless a later write to `path` has begun. Such a write stops this one, as with `write_once`. Returns
/// false if that has happened.
bool write_alone(const WriteTurn& turn, const std::string& path, const std::function<void()>& write);

/// True for the name of any job's hidden folder.
bool is_job_folder_name(const std::string& name);
/// Where the job keeps its marks for `path`.
std::filesystem::path job_folder_for(detail::GroupMember& member, const std::string& path);
/// Says that some member will write to `path`. A process that loses touch with the job can then learn from the file
/// system whether the job goes on, and when it has ended. Any process may call it, even if it cannot write there.
void expect_write(detail::GroupMember* member, const std::string& path);

}  // namespace lacuna::io
