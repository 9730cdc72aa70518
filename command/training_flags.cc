// The flags of `lacuna train`, and of `lacuna graph`, which shares those that shape the training step.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/distributed/code.h>
#include <lacuna/models/option_table.h>

#include "flag_names.h"
#include "flags.h"
#include "subcommands.h"

namespace lacuna::cli {
namespace {

using models::Option;
using models::OptionRules;
using models::TrainOptions;

bool has_flag(const CLI::App& command, const std::string& flag) {
  const CLI::Option* const found = command.get_option_no_throw(flag);
  return found != nullptr && found->count() > 0;
}

/// A program's default, for the help.
std::string spelled(const Option& option, const Option::Value& value) {
  const auto spell = [&]<class T>(const T& plain) -> std::string {
    if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      return fmt::to_string(fmt::join(plain, ","));
    } else if constexpr (std::is_same_v<T, std::monostate> || std::is_same_v<T, bool>) {
      return "on";
    } else {
      return fmt::to_string(plain);
    }
  };
  const int64_t* const choice = std::get_if<int64_t>(&value);
  const bool has_name = choice != nullptr && *choice >= 0 && *choice < std::ssize(option.field.choices);
  return has_name ? std::string(option.field.choices[*choice]) : std::visit(spell, value);
}

/// The flag stores its value in `given`.
CLI::Option* add_flag_of_type(CLI::App& command, const Option& option, TrainOptions& given, const std::string& help) {
  const std::string flag = flag_name(option.name);
  const auto store = [&option, &given](const Option::Value& value) {
    option.check(value);
    option.field.set(given, value);
  };
  const auto store_text = [=, &option, &given]<class T>(const T& /*type*/, FlagValue text) {
    if constexpr (std::is_same_v<T, char>) {
      if (text.size() != 1) throw OptionError(fmt::format("{}: {} is not one character", flag, in_quotes(text)));
      store(text[0]);
    } else if constexpr (std::is_same_v<T, std::string>) {
      store(option.name == "delimiter" && text == "\\t" ? std::string("\t") : text);
      if (!option.is_given(given)) throw OptionError(flag + " is empty");
    } else if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) {
      store(parse_number<T>(flag, text));
    }
  };
  const Option::Value& type = option.field.type;
  if (!option.field.choices.empty()) return add_choice(command, flag, option.field.choices, store, help);
  if (std::holds_alternative<bool>(type))
    return command.add_flag_function(
        flag, [=](int64_t count) { store(count > 0); }, help);
  if (std::holds_alternative<std::vector<std::string>>(type))
    return option.rules.files == OptionRules::NO_FILES ? add_names(command, flag, store, help)
                                                       : add_paths(command, flag, store, help);
  const auto parse = [=](FlagValue text) { std::visit([&](const auto& blank) { store_text(blank, text); }, type); };
  return command.add_option_function<std::string>(flag, parse, help)
      ->type_name(std::holds_alternative<double>(type) ? "X" : "N");
}

void add_table_flag(CLI::App& command, const Option& option, TrainOptions& given, const TrainOptions& defaults) {
  if (defaults.network && option.rules.is_for_ready_made) return;
  const std::string usual =
      option.is_given(defaults) ? spelled(option, option.field.get(defaults)) + " by default" : option.usual;
  const std::string help = fmt::format("{}{}{}", option.help, option.help.empty() || usual.empty() ? "" : "; ", usual);
  CLI::Option* const flag = add_flag_of_type(command, option, given, help)->group(std::string(option.group));
  if (!option.placeholder.empty()) flag->type_name(std::string(option.placeholder));
}

}  // namespace

CLI::App* add_train(CLI::App& app, TrainOptions& given, const TrainOptions& defaults) {
  CLI::App& command = *app.add_subcommand(
      "train", defaults.network ? "Train this program's model"
                                : "Train a model of one column of a file, or a recommender from a log");
  for (const Option& option : models::option_table()) add_table_flag(command, option, given, defaults);
  command.get_option("DATA")->required(defaults.data.empty());
  add_examples(
      command,
      {"clicks.csv --label clicked --cross --test later.csv --out model.safetensors",
       "ratings.csv --label rating --task regression --model fm --columns user,item --out model.safetensors",
       "views.csv --task ranking --user user --item movie --out model.safetensors",
       "day_1.tsv.gz day_2.tsv.gz --no-header --label 1 --hash-rows 4000000 --epochs 1 --out model.safetensors",
       "day_3.tsv.gz --resume model.safetensors --out model.safetensors",
       "tail -n +1 -f clicks.csv | - --stream --label clicked --checkpoint-seconds 60 --out model.safetensors"});
  return &command;
}

CLI::App* add_graph(CLI::App& app, models::DrawOptions& options, const TrainOptions& defaults) {
  CLI::App& command = *app.add_subcommand("graph", "Draw a model's training step");
  const bool needs_model = defaults.network != nullptr;
  add_text(command, "MODEL", options.training.resume, "FILE",
           needs_model ? "A saved model" : "A saved model; by default a new one, of 10 columns")
      ->required(needs_model);
  add_text(command, "--out", options.out, "FILE", ".svg, .png, .dot or .txt; by default DOT is printed");
  add_text(command, "--stage", options.stage, "NAME",
           "forward, written (with the gradients), a pass's name, or by default final");
  add_names(command, "--collapse", into(options.picture.collapse),
            "Draw each of these scopes as one box; * stands for any text");
  command.add_flag("!--no-abridge", options.picture.abridge, "Draw every arrow, and each of many like branches");
  for (const Option& option : models::option_table()) {
    const bool is_strategy = option.group == models::kMpirunGroup && option.name != "timeout";
    if (is_strategy || option.group == models::kModelGroup || (option.name == "task" && !needs_model))
      add_table_flag(command, option, options.training, defaults);
  }
  command.option_defaults()->group(std::string(models::kMpirunGroup));
  add_number(command, "--ranks", options.ranks, 1, distributed::kMostWorkers + 1,
             "Draw it as for so many; no mpirun is needed");
  add_examples(command, {"model.safetensors --out step.svg", "--model deepfm --stage forward --out model.png",
                         "--model fm --stragglers 1 --reduction 2 --collapse '*' --out coded.svg"});
  return &command;
}

TrainOptions with_defaults(const CLI::App& command, const TrainOptions& given, TrainOptions defaults) {
  const bool resumes = !given.resume.empty() || !defaults.resume.empty();
  if (!given.resume.empty()) defaults.resume = given.resume;
  if (resumes) defaults.schema = {};
  const auto take_given = [&](const Option& option) { option.field.set(defaults, option.field.get(given)); };
  for (const Option& option : models::option_table()) {
    const bool is_stored = resumes && option.rules.on_resume != OptionRules::NOT_STORED;
    if (is_stored || has_flag(command, flag_name(option.name))) take_given(option);
  }
  // No flag can unset a default, so one that does not apply is left out.
  for (const Option& option : models::option_table()) {
    if (!option.has_what_it_needs(defaults)) take_given(option);
  }
  if (defaults.stream) defaults.epochs = given.epochs;
  return defaults;
}

bool has_settled_flags(const CLI::App& train_command) {
  return std::ranges::any_of(models::option_table(), [&](const Option& option) {
    return option.rules.on_resume == OptionRules::SETTLED && has_flag(train_command, flag_name(option.name));
  });
}

void check_graph_flags(const CLI::App& graph_command) {
  const auto given = [&](const char* flag) { return has_flag(graph_command, flag); };
  if (given("MODEL") && (given("--model") || given("--dim") || given("--task")))
    throw OptionError("--model, --dim and --task cannot go with MODEL, which has its own");
}

}  // namespace lacuna::cli
