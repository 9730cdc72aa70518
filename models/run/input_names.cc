#include "models/run/input_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "graph/system/digest.h"
#include "io/file.h"
#include "io/tables/data_table.h"
#include "io/text/byte_source.h"

namespace lacuna::models {
namespace {

constexpr uint64_t kHashedBytes = 1 << 12;
/// The hashed bytes of a text end here, so that they are past its header and stay the same as it grows.
constexpr uint64_t kEndInText = 1 << 16;

}  // namespace

std::string input_name(const std::string& path, int rank) {
  if (io::is_stream(path) || io::find_arrow_table(path)) return fmt::format("{:016x}", detail::digest(path, rank));
  const io::InputFile file(path);
  // A Parquet file cannot grow, and its end describes all of it.
  const uint64_t end = io::is_parquet_file(path) ? file.size() : std::min(kEndInText, file.size());
  std::vector<std::byte> bytes(std::min(kHashedBytes, end));
  file.read_at(end - bytes.size(), bytes);
  return fmt::format("{:016x}{:016x}", detail::digest(io::write_target(path).string()), detail::digest(bytes));
}

}  // namespace lacuna::models
