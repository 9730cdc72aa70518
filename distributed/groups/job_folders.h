// What the file system tells a process about the rest of its job, when the network tells it nothing.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace lacuna::detail::groups {

/// The hidden folders that a job keeps beside its files while it runs. Nothing here throws for a folder that cannot be
/// read or written.
class JobFolders {
 public:
  /// Make it before the job can write anything.
  JobFolders();

  /// Records that `folder`, which exists, is the one beside the file or folder `target`.
  void add(const std::filesystem::path& folder, const std::filesystem::path& target);
  /// Whether the file, or a file in the folder, has changed since the job began.
  bool is_new(const std::filesystem::path& target) const;
  bool exist() const;
  /// True if a folder is gone and its target is new, which is how a job leaves them when it ends.
  bool show_an_end() const;
  static void remove(const std::filesystem::path& folder);

  void leave_sign_of_life(int process);
  /// Whether that process has left another sign since the last call.
  bool has_sign_of_life(int process);

 private:
  std::chrono::nanoseconds job_began_;
  std::map<std::filesystem::path, std::set<std::filesystem::path>> targets_by_folder_;
  int64_t signs_left_ = 0;
  std::map<std::filesystem::path, std::string> signs_seen_;
};

}  // namespace lacuna::detail::groups
