#include "distributed/groups/job_folders.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <functional>
#include <utility>

namespace lacuna::detail::groups {
namespace {

namespace fs = std::filesystem;

std::chrono::nanoseconds since_epoch(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Files are stamped by the coarse clock, which is a little behind the fine one.
std::chrono::nanoseconds file_time_now() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return since_epoch(now);
}

/// A late writer makes the folder again for a moment, but not this file.
fs::path token_in(const fs::path& folder) { return folder / ".in use"; }

bool is_gone(const fs::path& folder) {
  std::error_code unknown;
  return fs::status(token_in(folder), unknown).type() == fs::file_type::not_found;
}

fs::path sign_of(int process, const fs::path& folder) { return folder / fmt::format(".rank {} is at work", process); }

}  // namespace

JobFolders::JobFolders() : job_began_(file_time_now()) {}

void JobFolders::add(const fs::path& folder, const fs::path& target) {
  if (is_gone(folder)) std::ofstream(token_in(folder)).close();
  targets_by_folder_[folder].insert(target);
}

bool JobFolders::is_new(const fs::path& target) const {
  const auto is_new_file = [this](const fs::path& path) {
    struct stat status {};
    return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && since_epoch(status.st_ctim) >= job_began_;
  };
  std::error_code error;
  for (fs::directory_iterator entry(target, error), end; entry != end; entry.increment(error)) {
    if (is_new_file(*entry)) return true;
  }
  return is_new_file(target);
}

bool JobFolders::exist() const {
  return std::ranges::any_of(targets_by_folder_, [](const auto& entry) { return !is_gone(entry.first); });
}

bool JobFolders::show_an_end() const {
  return std::ranges::any_of(targets_by_folder_, [this](const auto& entry) {
    return is_gone(entry.first) && std::ranges::any_of(entry.second, std::bind_front(&JobFolders::is_new, this));
  });
}

void JobFolders::remove(const fs::path& folder) {
  // The folder goes in one step, so that a late writer finds either all of its marks or none.
  const fs::path bin = folder.string() + ".removed";
  std::error_code ignored;
  fs::remove_all(bin, ignored);
  fs::rename(folder, bin, ignored);
  fs::remove_all(bin, ignored);
}

// A sign is a file's contents, because NFS may report old times and sizes for a minute, but not old contents.
void JobFolders::leave_sign_of_life(int process) {
  ++signs_left_;
  for (const auto& [folder, targets] : targets_by_folder_) {
    if (!is_gone(folder)) std::ofstream(sign_of(process, folder)) << signs_left_;
  }
}

bool JobFolders::has_sign_of_life(int process) {
  bool has_sign = false;
  for (const auto& [folder, targets] : targets_by_folder_) {
    const fs::path path = sign_of(process, folder);
    std::string sign;
    if (std::ifstream(path) >> sign && std::exchange(signs_seen_[path], sign) != sign) has_sign = true;
  }
  return has_sign;
}

}  // namespace lacuna::detail::groups
