#include "io/noticeboard.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <fstream>
#include <iterator>

#include "io/write_once.h"

namespace lacuna::io {

Noticeboard::Noticeboard(detail::GroupMember& member, const std::string& path)
    : folder_(job_folder_for(member, path) / fmt::format("notes of group {}", member.group())),
      process_(member.process()) {
  expect_write(&member, path);
  std::error_code told_later;
  std::filesystem::create_directory(folder_, told_later);
}

bool Noticeboard::post(const std::string& name, std::string_view text) const {
  const std::filesystem::path draft = folder_ / fmt::format("{}, by {}", name, process_);
  std::ofstream file(draft, std::ios::binary);
  file << text;
  file.close();
  std::error_code error = file ? std::error_code() : std::error_code(errno, std::generic_category()), ignored;
  if (file) std::filesystem::create_hard_link(draft, folder_ / name, error);
  std::filesystem::remove(draft, ignored);
  if (error && error != std::errc::file_exists)
    throw Error(fmt::format("{}: cannot write: {}", folder_.string(), error.message()));
  return !error;
}

std::optional<std::string> Noticeboard::read(const std::string& name) const {
  std::ifstream file(folder_ / name, std::ios::binary);
  return file ? std::optional(std::string(std::istreambuf_iterator(file), {})) : std::nullopt;
}

void Noticeboard::remove(const std::string& name) const {
  std::error_code ignored;
  std::filesystem::remove(folder_ / name, ignored);
}

bool Noticeboard::is_gone() const {
  std::error_code unknown;
  return !std::filesystem::exists(folder_, unknown);
}

}  // namespace lacuna::io
