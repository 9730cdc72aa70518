#include "io/checkpoint/delta_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "io/file.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr std::string_view kDeltaEnding = ".delta-";

struct DeltaName {
  std::string model;
  int64_t number;
};

std::optional<DeltaName> as_delta_name(const std::string& name) {
  const size_t ending = name.rfind(kDeltaEnding);
  if (ending == std::string::npos) return std::nullopt;
  const std::string digits = name.substr(ending + kDeltaEnding.size());
  const int64_t number = parse<int32_t>(digits).value_or(-1);
  if (number < 0 || digits != std::to_string(number)) return std::nullopt;
  return DeltaName{name.substr(0, ending), number};
}

}  // namespace

std::string without_last_slashes(const std::string& path) {
  return path.substr(0, std::max<size_t>(1, path.find_last_not_of('/') + 1));
}

std::string delta_path(const std::string& model, int64_t number) {
  // A save goes through a link, so the deltas lie beside the link's target.
  const std::string name = without_last_slashes(model);
  std::error_code unknown;
  const bool is_link = std::filesystem::is_symlink(name, unknown);
  return fmt::format("{}{}{}", is_link ? write_target(name).string() : name, kDeltaEnding, number);
}

std::string waiting_delta_path(const std::string& model, int64_t number) { return delta_path(model, number) + ".new"; }

std::optional<std::string> model_of_delta(const std::string& path) {
  const std::optional<DeltaName> name = as_delta_name(write_target(without_last_slashes(path)));
  return name ? std::optional(name->model) : std::nullopt;
}

std::set<int64_t> delta_numbers(const std::string& model) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path first = fs::absolute(delta_path(model, 0), error);
  const std::string own = as_delta_name(first.filename()).value_or(DeltaName{}).model;
  std::set<int64_t> numbers;
  for (fs::directory_iterator entry(first.parent_path(), error), end; entry != end; entry.increment(error)) {
    const std::optional<DeltaName> name = as_delta_name(entry->path().filename());
    if (name && name->model == own) numbers.insert(name->number);
  }
  // A folder may let its files be opened but not listed.
  if (fs::exists(first, error)) numbers.insert(0);
  for (int64_t next = numbers.empty() ? 1 : *numbers.rbegin() + 1; fs::exists(delta_path(model, next), error); ++next)
    numbers.insert(next);
  return numbers;
}

}  // namespace lacuna::io
