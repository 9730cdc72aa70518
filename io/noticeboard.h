// Notes that the members of a group leave for each other. They lie in the job's hidden folder, and go with it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "graph/system/group_member.h"

namespace lacuna::io {

/// The first note under a name stays, so members that have different facts can all act on the same. Any thread may use
/// a Noticeboard.
class Noticeboard {
 public:
  /// `path` is a file that the job will write.
  Noticeboard(detail::GroupMember& member, const std::string& path);

  /// Returns false if the name has a note already. Throws if the note cannot be written.
  bool post(const std::string& name, std::string_view text) const;
  std::optional<std::string> read(const std::string& name) const;
  void remove(const std::string& name) const;
  /// True once the job has ended.
  bool is_gone() const;

 private:
  std::filesystem::path folder_;
  int process_;
};

}  // namespace lacuna::io
