#include "models/run/input_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "distributed/transport/digest.h"
#include "io/file.h"
#include "io/tables/data_table.h"
#include "io/text/byte_source.h"
#include "io/text/text.h"

namespace lacuna::models {
namespace {

constexpr size_t kHashDigits = 16;
constexpr uint64_t kHashedBytes = 1 << 12;
/// The hashed bytes of a text end here, so that they are past its header and stay the same as it grows.
constexpr uint64_t kEndInText = 1 << 16;

/// A hash of the bytes just before `end`, and then `end`.
std::string mark_of_bytes(const io::InputFile& file, uint64_t end) {
  std::vector<std::byte> bytes(std::min(kHashedBytes, end));
  file.read_at(end - bytes.size(), bytes);
  return fmt::format("{:016x}{}", detail::digest(bytes), end);
}

}  // namespace

bool is_standard_input(const std::string& path) { return path == "/dev/stdin" || path.starts_with("/dev/fd/"); }

std::string input_name(const std::string& path, int rank) {
  if (io::is_stream(path) || io::find_arrow_table(path)) return fmt::format("{:016x}", detail::digest(path, rank));
  const io::InputFile file(path);
  // A Parquet file cannot grow, and its end describes all of it.
  const uint64_t end = io::is_parquet_file(path) ? file.size() : std::min(kEndInText, file.size());
  return fmt::format("{:016x}{}", detail::digest(io::write_target(path).string()), mark_of_bytes(file, end));
}

bool may_have_had_name(const std::string& path, std::string_view name, std::string_view old_name) {
  if (name.size() == kHashDigits) return true;
  if (old_name.size() <= 2 * kHashDigits) return false;
  const std::string_view old_mark = old_name.substr(kHashDigits);
  if (name.substr(kHashDigits) == old_mark) return true;
  if (!old_name.starts_with(name.substr(0, kHashDigits))) return false;
  const io::InputFile file(path);
  return mark_of_bytes(file, std::min(file.size(), io::parse<uint64_t>(old_mark.substr(kHashDigits)).value_or(0))) ==
         old_mark;
}

}  // namespace lacuna::models
