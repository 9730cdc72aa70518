// lacuna-click-log ROWS [SEED] prints a generated click log.

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "command/console.h"
#include "io/text/text.h"
#include "tools/click_log/rows.h"

namespace lacuna::cli {
namespace {

void print_log(int64_t rows, uint64_t seed, bool as_criteo, int64_t lifetime) {
  constexpr size_t kFlushBytes = 1 << 16;
  std::string out = as_criteo ? "" : click_log::header();
  for (int64_t row = 0; row < rows; ++row) {
    (as_criteo ? click_log::append_criteo_row : click_log::append_row)(out, seed, row, lifetime);
    if (out.size() < kFlushBytes) continue;
    print_data(out);
    out.clear();
  }
  print_data(out);
}

int run_click_log(std::vector<std::string_view> arguments) {
  const bool as_criteo = std::erase(arguments, "--criteo") > 0;
  int64_t lifetime = 0;
  if (const auto flag = std::ranges::find(arguments, "--drift"); arguments.end() - flag > 1) {
    lifetime = io::parse<int64_t>(flag[1]).value_or(-1);
    arguments.erase(flag, flag + 2);
  }
  const std::string usage =
      "Usage: lacuna-click-log [--criteo] [--drift N] ROWS [SEED]\n"
      "Prints a generated click log as CSV, with the label column \"clicked\", or in the layout of Criteo's logs.\n"
      "With --drift, each id gives way to a new one after N rows.";
  if (arguments.size() == 1 && io::is_one_of(arguments[0], {"--help", "-h"})) {
    print_result(usage + '\n');
    return 0;
  }
  const int64_t rows = arguments.empty() ? -1 : io::parse<int64_t>(arguments[0]).value_or(-1);
  const std::optional<uint64_t> seed = io::parse<uint64_t>(arguments.size() > 1 ? arguments[1] : "0");
  if (rows < 0 || lifetime < 0 || !seed || arguments.size() > 2) {
    print_progress(usage);
    return kExitUsage;
  }
  print_log(rows, *seed, as_criteo, lifetime);
  return 0;
}

}  // namespace
}  // namespace lacuna::cli

int main(int argc, char** argv) {
  using namespace lacuna::cli;
  try {
    return run_click_log({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    print_progress(fmt::format("lacuna-click-log: {}", error.what()));
    return kExitFailure;
  }
}
