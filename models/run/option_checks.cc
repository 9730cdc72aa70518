#include "models/run/option_checks.h"

#include <fmt/format.h>
#include <lacuna/models/option_table.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "distributed/groups/groups.h"
#include "io/file.h"
#include "io/render/picture_format.h"
#include "io/text/text.h"
#include "models/kinds/training.h"

namespace lacuna::models {
namespace {

void check_picture_name(std::string_view option, const std::string& path) {
  if (!path.empty() && !io::picture_format(path))
    throw OptionError(fmt::format("{} {}: {}", option, path, io::kPictureEndings));
}

/// The files of a run, each with the option that names it.
class RunFiles {
 public:
  void add_inputs(std::string_view option, const std::vector<std::string>& paths) {
    for (const std::string& path : paths) files_.emplace_back(option, path);
  }

  void require_unused(std::string_view option, const std::string& path) const {
    for (const auto& [other_option, other_path] : files_) {
      if (path.empty() || other_path.empty() || !io::same_file(path, other_path)) continue;
      throw OptionError(fmt::format("{} {} would overwrite {} {}", option, path, other_option, other_path));
    }
  }

  void add_output(std::string_view option, const std::string& path, io::Output kind, bool is_sharded = false) {
    require_unused(option, path);
    refuse_overwriting(fmt::format("{} ", option), path, kind, is_sharded);
    files_.emplace_back(option, path);
  }

 private:
  std::vector<std::pair<std::string, std::string>> files_;
};

void check_data(const std::vector<std::string>& data) {
  if (data.empty()) throw OptionError("{.data} names no file");
}

std::string in_braces(std::string_view name) { return fmt::format("{{.{}}}", name); }

/// The paths that the run reads because of this option.
std::vector<std::string> inputs_of(const Option& option, const TrainOptions& options) {
  const OptionRules::Files files = option.rules.files;
  if (files == OptionRules::INPUT && option.is_given(options))
    return {std::get<std::string>(option.field.get(options))};
  if (files != OptionRules::ROWS && files != OptionRules::COLUMN_INPUTS) return {};
  auto paths = std::get<std::vector<std::string>>(option.field.get(options));
  if (files == OptionRules::ROWS) return paths;
  for (std::string& path : paths) {
    const size_t sign = path.find('=');
    if (sign == 0 || sign == std::string::npos || sign + 1 == path.size())
      throw OptionError(fmt::format("{}: {} is not COLUMN=FILE", in_braces(option.name), io::quote(path)));
    path.erase(0, sign + 1);
  }
  return paths;
}

void check_paths(const TrainOptions& options) {
  RunFiles files;
  for (const Option& option : option_table()) {
    if (option.name != "resume") files.add_inputs(in_braces(option.name), inputs_of(option, options));
  }
  for (const Option& option : option_table()) {
    if (option.rules.files < OptionRules::MODEL) continue;
    const std::string name = in_braces(option.name), path = std::get<std::string>(option.field.get(options));
    switch (option.rules.files) {
      case OptionRules::MODEL:
        files.add_output(name, path, io::Output::MODEL, options.shard_tables);
        // A model may take the place of the one that it goes on from.
        files.add_inputs("{.resume}", {options.resume});
        break;
      case OptionRules::REPORT: files.add_output(name, path, io::Output::REPORT); break;
      case OptionRules::PICTURE: files.add_output(name, path, io::Output::PICTURE); break;
      case OptionRules::TRACE: files.add_output(name, path, io::Output::TRACE); break;
      default: files.require_unused(name, path); files.add_inputs(name, {path});
    }
  }
  check_picture_name("{.graph}", options.graph);
  if (!options.curves.empty() && io::picture_format(options.curves) != "svg")
    throw OptionError(fmt::format("{{.curves}} {}: the name must end in .svg", options.curves));
}

void check_columns(const io::SchemaOptions& options) {
  using Names = std::pair<std::string_view, std::vector<std::string>>;
  const auto check_apart = [](const Names& a, const Names& b) {
    const auto shared = std::ranges::find_first_of(a.second, b.second);
    if (shared != a.second.end())
      throw OptionError(fmt::format("{} is in both {} and {}", io::quote(*shared), a.first, b.first));
  };
  const Names label{"{.label}", {options.label}};
  const Names columns{"{.columns}", options.columns};
  const Names ignore{"{.ignore}", options.ignore};
  const Names numeric{"{.numeric}", options.numeric};
  const Names categorical{"{.categorical}", options.categorical};
  const Names multi{"{.multi}", options.multi};
  const Names text{"{.text}", options.text};
  for (const Names& used : {columns, numeric, categorical, multi, text}) {
    check_apart({"{.weight}", {options.weight}}, used);
    check_apart(label, used);
    check_apart(ignore, used);
    for (const std::string& name : used.second) {
      if (options.columns.empty() || std::ranges::count(options.columns, name) > 0) continue;
      throw OptionError(fmt::format("{} is in {} but not in {{.columns}}", io::quote(name), used.first));
    }
  }
  check_apart(numeric, categorical);
  check_apart(numeric, multi);
  check_apart(categorical, multi);
  for (const Names& other : {numeric, categorical, multi}) check_apart(other, text);
}

/// Checks all but the data, which a drawing does not need.
void check_settings(const TrainOptions& options) {
  if (options.table_precision == Table::Precision::INT8)
    throw OptionError("{.table_precision} cannot be int8 in training; train in float32 or bfloat16, and then pack");
  for (const Option& option : option_table()) {
    option.check(option.field.get(options));
    if (option.is_given(options) && !option.has_what_it_needs(options))
      throw OptionError(fmt::format("{} needs {}", in_braces(option.name), in_braces(option.rules.needs)));
  }
  const io::SchemaOptions& schema = options.schema;
  if (schema.hash_rows && schema.min_count > 1)
    throw OptionError("{.min_count} cannot go with {.hash_rows}, since hashed values are not counted");
  if (schema.positive && schema.task != io::Task::BINARY)
    throw OptionError(schema.task == io::Task::REGRESSION ? "{.positive} cannot go with {.task = Task::REGRESSION}"
                                                          : "{.positive} needs {.task = Task::BINARY}");
  check_model_options(options);
  if (options.allreduce && has_coordinator(options))
    throw OptionError("{.allreduce} cannot go with {.stragglers} or {.reduction}, unless there is {.no_coordinator}");
  if (options.shard_tables && options.allreduce)
    throw OptionError("{.shard_tables} cannot go with {.allreduce}, which keeps whole tables on every rank");
  if (options.no_coordinator && !is_coded(options))
    throw OptionError("{.no_coordinator} needs {.stragglers} or {.reduction}");
  if (options.continue_ && io::is_stream(options.out))
    throw OptionError("{.continue_} needs an {.out} that can be read again, and not a pipe or a device");
  check_paths(options);
  check_columns(schema);
}

}  // namespace

void check_options(const TrainOptions& options) {
  check_data(options.data);
  check_settings(options);
  if (!options.resume.empty()) return;
  check_stream_options(options);
  if (options.schema.task != io::Task::RANKING) return refuse_ranking_options(options);
  if (options.user.empty() || options.item.empty())
    throw OptionError("{.task = Task::RANKING} needs the log's two columns named, with {.user} and {.item}");
}

void check_group_options(const TrainOptions& options, int ranks) {
  try {
    detail::groups::count_groups(ranks, group_options(options));
  } catch (const Error& error) {
    throw OptionError(error.what());
  }
  for (const Option& option : option_table()) {
    for (const std::string& path : inputs_of(option, options)) {
      if (ranks > 1 && io::is_stream(path))
        throw OptionError(path + " is piped in, but every member of a group must read the same rows; name a file");
    }
  }
}

void refuse_ranking_options(const TrainOptions& options) {
  if (!options.user.empty() || !options.item.empty() || !options.user_features.empty() ||
      !options.item_features.empty())
    throw OptionError("{.user}, {.item}, {.user_features} and {.item_features} need {.task = Task::RANKING}");
}

void refuse_pipes(const TrainOptions& options, std::string_view reader) {
  for (const std::string& path : options.data) {
    if (io::is_stream(path))
      throw OptionError(fmt::format("{} is piped in, but {} reads the rows twice; name a file", path, reader));
  }
}

void refuse_time_without_trial() {
  throw OptionError("{.time} cannot go with {.epochs} or {.validation}, since there is then no trial");
}

void check_stream_options(const TrainOptions& options) {
  const bool is_keyed = options.stream || options.keyed;
  for (const auto& [option, is_given] : {std::pair{"{.admit_after}", options.admit_after.has_value()},
                                         {"{.forget_after}", options.forget_after.has_value()},
                                         {"{.max_rows}", options.max_rows.has_value()}}) {
    if (is_given && !is_keyed) throw OptionError(fmt::format("{} needs {{.stream}} or {{.keyed}}", option));
  }
  if (options.max_bad_share && !options.stream) throw OptionError("{.max_bad_share} needs {.stream}");
  const auto refuse = [](bool is_given, std::string_view option, std::string_view other, std::string_view reason) {
    if (is_given) throw OptionError(fmt::format("{} cannot go with {}, {}", option, other, reason));
  };
  if (options.stream) {
    refuse(options.epochs.has_value(), "{.epochs}", "{.stream}", "which reads each row once");
    refuse(!options.cache.empty(), "{.cache}", "{.stream}", "which reads each row once");
    refuse(!options.curves.empty(), "{.curves}", "{.stream}", "which has no epochs to plot");
    refuse(!options.validation.empty() || !options.time.empty() || options.patience || options.plateau_factor,
           "{.validation}, {.time}, {.patience} or {.plateau_factor}", "{.stream}",
           "which has no epochs to choose from");
    refuse(has_coordinator(options), "{.stragglers} or {.reduction}", "{.stream}", "unless there is {.no_coordinator}");
  }
  if (is_keyed) {
    const std::string_view keyed = options.stream ? "{.stream}" : "{.keyed}";
    refuse(options.schema.task == io::Task::RANKING, "{.task = Task::RANKING}", keyed, "which needs labelled rows");
    refuse(options.schema.min_count > 1, "{.min_count}", keyed, "which leaves out rare values by {.admit_after}");
    refuse(options.schema.hash_rows.has_value(), "{.hash_rows}", keyed, "which limits the table by {.max_rows}");
    refuse(options.optimizer == OptimizerType::ADAM, "{.optimizer = OptimizerType::ADAM}", keyed,
           "which updates only the rows in a batch; use lazy_adam");
  }
  // A resumed run may be given the options of the run that it takes up.
  if (!options.resume.empty()) return;
  const bool may_read_histories = options.schema.task == io::Task::RANKING && model_of(options).is_deep();
  if (!options.time.empty() && (options.epochs || !options.validation.empty()) && !may_read_histories)
    refuse_time_without_trial();
  refuse((options.patience || options.plateau_factor) && options.epochs && options.validation.empty(),
         "{.patience} or {.plateau_factor}", "{.epochs}", "unless there is a {.validation} to measure each epoch on");
}

void check_options(const EvaluateOptions& options) {
  check_data(options.data);
  find_option("threads")->check(int64_t{options.threads});
  RunFiles files;
  files.add_inputs("{.data}", options.data);
  files.add_inputs("{.exclude}", options.exclude);
  files.add_inputs("{.history}", options.history);
  files.add_inputs("the model", {options.model});
  files.add_inputs("{.user_features}", options.user_features);
  files.add_inputs("{.item_features}", options.item_features);
  files.add_output("{.report}", options.report, io::Output::REPORT);
}

void check_options(const DrawOptions& options) {
  check_settings(options.training);
  check_picture_name("{.out}", options.out);
  RunFiles files;
  files.add_inputs("the model", {options.training.resume});
  files.add_output("{.out}", options.out, io::Output::PICTURE);
}

}  // namespace lacuna::models
