#include "tools/cli/usage.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "io/file.h"
#include "io/text.h"
#include "tools/cli/model.h"
#include "tools/cli/picture.h"

namespace lacuna::cli {
namespace {

void check_paths(const TrainOptions& options) {
  constexpr size_t kInputs = 2;
  const std::array<std::pair<std::string_view, std::string>, 5> files{{{"DATA", options.data},
                                                                       {"--test", options.test},
                                                                       {"--out", options.out},
                                                                       {"--report", options.report},
                                                                       {"--graph", options.graph}}};
  for (size_t output = kInputs; output < files.size(); ++output) {
    const auto& [flag, path] = files[output];
    for (const auto& [other_flag, other_path] : std::span(files).first(output)) {
      if (path.empty() || other_path.empty() || !io::same_file(path, other_path)) continue;
      throw UsageError(fmt::format("{} {} would overwrite {} {}", flag, path, other_flag, other_path));
    }
  }
  if (!options.graph.empty() && !picture_format(options.graph)) {
    throw UsageError(fmt::format("--graph {}: the name must end in .svg, .png or .dot", options.graph));
  }
}

void check_column_flags(const TrainOptions& options) {
  using Flag = std::pair<std::string_view, std::vector<std::string>>;
  const auto check_apart = [](const Flag& a, const Flag& b) {
    const auto shared = std::ranges::find_first_of(a.second, b.second);
    if (shared != a.second.end())
      throw UsageError(fmt::format("{} is in both {} and {}", io::quote(*shared), a.first, b.first));
  };
  const Flag label{"--label", {options.label}};
  const Flag columns{"--columns", options.columns};
  const Flag ignore{"--ignore", options.ignore};
  const Flag numeric{"--numeric", options.numeric};
  const Flag categorical{"--categorical", options.categorical};
  for (const Flag& used : {columns, numeric, categorical}) {
    check_apart(label, used);
    check_apart(ignore, used);
    for (const std::string& name : used.second) {
      if (options.columns.empty() || std::ranges::count(options.columns, name) > 0) continue;
      throw UsageError(fmt::format("{} is in {} but not in --columns", io::quote(name), used.first));
    }
  }
  check_apart(numeric, categorical);
}

}  // namespace

void check_usage(const TrainOptions& options) {
  if (options.dim && !has_factors(options.model)) throw UsageError("--dim needs --model fm");
  if (options.allreduce && options.is_coded())
    throw UsageError("--allreduce cannot go with --stragglers or --reduction, which select coded summation");
  check_paths(options);
  check_column_flags(options);
}

}  // namespace lacuna::cli
