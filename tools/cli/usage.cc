#include "tools/cli/usage.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <utility>

#include "io/file.h"
#include "io/render/picture_format.h"
#include "io/text/text.h"
#include "tools/cli/model.h"

namespace lacuna::cli {
namespace {

void check_picture_name(std::string_view flag, const std::string& path) {
  if (!path.empty() && !io::picture_format(path))
    throw UsageError(fmt::format("{} {}: {}", flag, path, io::kPictureEndings));
}

void check_paths(const TrainOptions& options) {
  std::vector<std::pair<std::string_view, std::string>> files;
  for (const std::string& path : options.data) files.emplace_back("DATA", path);
  for (const std::string& path : options.test) files.emplace_back("--test", path);
  const auto add_output = [&](std::string_view flag, const std::string& path) {
    for (const auto& [other_flag, other_path] : files) {
      if (path.empty() || other_path.empty() || !io::same_file(path, other_path)) continue;
      throw UsageError(fmt::format("{} {} would overwrite {} {}", flag, path, other_flag, other_path));
    }
    files.emplace_back(flag, path);
  };
  add_output("--out", options.out);
  // As `--out day*.csv` would, with the model's name forgotten.
  if (std::error_code error; std::filesystem::exists(options.out, error) &&
                             io::is_one_of(std::filesystem::path(options.out).extension().string(),
                                           {".csv", ".tsv", ".txt", ".gz", ".svm", ".libsvm", ".ffm"}))
    throw UsageError(fmt::format("--out {} would overwrite what looks like a data file", options.out));
  // A model may take the place of the one that it goes on from.
  files.emplace_back("--resume", options.resume);
  add_output("--report", options.report);
  add_output("--graph", options.graph);
  add_output("--trace", options.trace);
  add_output("--curves", options.curves);
  check_picture_name("--graph", options.graph);
  if (!options.curves.empty() && io::picture_format(options.curves) != "svg")
    throw UsageError(fmt::format("--curves {}: the name must end in .svg", options.curves));
}

void check_column_flags(const io::SchemaOptions& options) {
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
  const Flag multi{"--multi", options.multi};
  for (const Flag& used : {columns, numeric, categorical, multi}) {
    check_apart({"--weight", {options.weight}}, used);
    check_apart(label, used);
    check_apart(ignore, used);
    for (const std::string& name : used.second) {
      if (options.columns.empty() || std::ranges::count(options.columns, name) > 0) continue;
      throw UsageError(fmt::format("{} is in {} but not in --columns", io::quote(name), used.first));
    }
  }
  check_apart(numeric, categorical);
  check_apart(numeric, multi);
  check_apart(categorical, multi);
}

}  // namespace

void check_usage(const TrainOptions& options) {
  const bool is_new = options.resume.empty();
  if (is_new && options.dim && !has_factors(options.model.value_or("linear")))
    throw UsageError("--dim needs --model fm or deepfm");
  if (options.trace_steps && options.trace.empty()) throw UsageError("--trace-steps needs --trace");
  if (options.checkpoint_every && options.out.empty()) throw UsageError("--checkpoint-every needs --out");
  const io::SchemaOptions& schema = options.schema;
  if (schema.hash_rows && schema.min_count > 1)
    throw UsageError("--min-count cannot go with --hash-rows, since hashed values are not counted");
  if (schema.positive && schema.task == io::Task::REGRESSION)
    throw UsageError("--positive cannot go with --task regression");
  if (is_new && schema.hash_rows) {
    const bool has_dim = has_factors(options.model.value_or("linear"));
    count_weights({.dim = has_dim ? options.dim.value_or(kDefaultDim) : 0}, *schema.hash_rows, 0);
  }
  if (options.allreduce && options.is_coded())
    throw UsageError("--allreduce cannot go with --stragglers or --reduction, which select coded summation");
  check_paths(options);
  check_column_flags(schema);
}

void check_usage(const GraphOptions& options) {
  TrainOptions flags = options.training;
  flags.resume = options.model;
  check_usage(flags);
  check_picture_name("--out", options.out);
  if (!options.out.empty() && !options.model.empty() && io::same_file(options.out, options.model))
    throw UsageError(fmt::format("--out {} would overwrite MODEL", options.out));
}

}  // namespace lacuna::cli
