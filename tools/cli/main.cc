// The `lacuna` command: its flags, and its exit status.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <limits>
#include <map>

#include "distributed/coding/design.h"
#include "distributed/sparse/algorithms.h"
#include "io/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/model.h"
#include "tools/cli/optimizers.h"

namespace lacuna::cli {
namespace {

using FlagValue = const std::string&;

/// CLI11's own conversions read 010 as 8, wrap -1 round and let NaN through a range.
template <class Number, class Target>
void add_number(CLI::App& command, const std::string& flag, Target& target, Number low, Number high,
                const std::string& help) {
  const auto store = [=, &target](FlagValue text) {
    const std::optional<Number> number = io::parse<Number>(text);
    if (!(number >= low && number <= high)) {
      throw UsageError(fmt::format("{}: {} is not a {}number from {} to {}", flag, io::quote(text),
                                   std::is_integral_v<Number> ? "whole " : "", low, high));
    }
    target = *number;
  };
  command.add_option_function<std::string>(flag, store, help)->type_name(std::is_integral_v<Number> ? "N" : "X");
}

CLI::Option* add_choice(CLI::App& command, const std::string& flag, const std::vector<std::string>& choices,
                        const std::function<void(FlagValue)>& choose, const std::string& help) {
  const std::string list = fmt::format("{}", fmt::join(choices, ", "));
  const auto store = [=](FlagValue text) {
    if (std::ranges::count(choices, text) == 0)
      throw UsageError(fmt::format("{}: {} is not one of {}", flag, io::quote(text), list));
    choose(text);
  };
  return command.add_option_function<std::string>(flag, store, help + list)->type_name("NAME");
}

/// An empty value is nearly always a shell variable that was not set.
CLI::Option* add_text(CLI::App& command, const std::string& flag, std::string& target, const std::string& type,
                      const std::string& help) {
  const auto store = [flag, &target](FlagValue text) {
    if (text.empty()) throw UsageError(flag + " is empty");
    target = text;
  };
  return command.add_option_function<std::string>(flag, store, help)->type_name(type);
}

void add_names(CLI::App& command, const std::string& flag, std::vector<std::string>& target, const std::string& help) {
  const auto store = [&target](FlagValue text) {
    for (const std::string& name : CLI::detail::split(text, ',')) target.emplace_back(io::trim(name));
  };
  command.add_option(flag, help)->type_name("A,B")->take_all()->each(store);
}

void add_training_flags(CLI::App& command, TrainOptions& options) {
  constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();
  constexpr int kMaxThreads = 1024;
  const std::map<std::string, AggregationMethod> methods{{"default", AggregationMethod::DEFAULT},
                                                         {"add_n", AggregationMethod::ADD_N},
                                                         {"tree", AggregationMethod::TREE},
                                                         {"experimental_tree", AggregationMethod::EXPERIMENTAL_TREE}};
  std::vector<std::string> method_names(methods.size());
  std::ranges::transform(methods, method_names.begin(), [](const auto& method) { return method.first; });

  command.option_defaults()->group("Training");
  add_choice(
      command, "--optimizer", optimizer_names(), [&](FlagValue name) { options.optimizer = name; },
      "adagrad by default; one of ");
  add_number(command, "--learning-rate", options.learning_rate, 1e-30, 1e38,
             "By default, chosen for the optimizer and the number of features");
  add_number<int64_t>(command, "--epochs", options.epochs, 1, kMaxCount,
                      "By default, chosen on a held-out part of DATA");
  add_number<int64_t>(command, "--batch-size", options.batch_size, 1, kMaxCount,
                      "256 by default, and less for a small file");
  add_number<uint64_t>(command, "--seed", options.seed, 0, std::numeric_limits<uint64_t>::max(),
                       "0 by default; the same seed gives the same model");
  add_number(command, "--threads", options.threads, 1, kMaxThreads, "One for each core by default");
  add_choice(
      command, "--aggregation-method", method_names,
      [methods, &options](FlagValue name) { options.aggregation_method = methods.at(name); },
      "How gradient terms are summed: ");
}

void add_distributed_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Under mpirun");
  std::vector<std::string> names(detail::kAlgorithmNames.begin(), detail::kAlgorithmNames.end());
  add_choice(
      command, "--allreduce", names,
      [names, &options](FlagValue name) {
        options.allreduce = static_cast<distributed::Algorithm>(std::ranges::find(names, name) - names.begin());
      },
      "How sparse gradients are summed across ranks: ");
  add_number(command, "--stragglers", options.stragglers, 0, detail::kMostWorkers,
             "Sum by a gradient code, and do without this many workers of each group; rank 0 coordinates");
  add_number(command, "--reduction", options.reduction, 1, detail::kMostWorkers,
             "Sum by a gradient code, with replies this many times shorter");
  add_number(command, "--timeout", options.world.timeout_seconds, 0.001, 1e9,
             "Seconds to wait for a silent rank; 300 by default");
}

CLI::App* add_train(CLI::App& app, TrainOptions& options) {
  CLI::App& command = *app.add_subcommand("train", "Train a model of a yes-or-no column of a CSV file");
  command.footer(
      "Example:\n  lacuna train clicks.csv --label clicked --cross --test later.csv --out model.safetensors");
  add_text(command, "DATA", options.data, "FILE", "Comma-, tab- or semicolon-separated, with a header")->required();
  add_text(command, "--label", options.label, "COLUMN", "The column to predict: 0/1, -1/+1, false/true or no/yes")
      ->required();
  add_text(command, "--test", options.test, "FILE", "Rows to measure the model on; they never steer training");
  add_text(command, "--out", options.out, "MODEL", "Save the model, as safetensors");
  add_text(command, "--report", options.report, "FILE", "Write the outcome as JSON");
  add_text(command, "--graph", options.graph, "FILE", "Draw the training step as .svg, .png or .dot");

  command.option_defaults()->group("Model");
  add_choice(
      command, "--model", model_names(), [&](FlagValue name) { options.model = name; }, "linear by default; one of ");
  add_number<int64_t>(command, "--dim", options.dim, 1, kMaxDim,
                      fmt::format("The width of fm's factors; {} by default", kDefaultDim));
  command.add_flag("--cross", options.cross, "Add a feature for every pair of columns");
  add_names(command, "--columns", options.columns, "Learn from these columns only");
  add_names(command, "--ignore", options.ignore, "Leave these columns out");
  add_names(command, "--numeric", options.numeric, "Read these columns as amounts");
  add_names(command, "--categorical", options.categorical, "Read these columns as categories");
  add_training_flags(command, options);
  add_distributed_flags(command, options);
  return &command;
}

CLI::App* add_plan(CLI::App& app, PlanOptions& options) {
  constexpr double kShortest = 1e-12;
  constexpr double kLongest = 1e12;
  constexpr int kMostLoad = 64;
  CLI::App& command = *app.add_subcommand("plan", "Print the expected step time of each gradient code, and the best");
  command.footer(
      "A worker with load d and reduction m answers after d T1 + d^growth T2 / m.\n\n"
      "Examples:\n  lacuna plan --workers 8 --t1 1.6 --rate1 0.8 --t2 6 --rate2 0.1\n  lacuna plan --report run.json");
  add_text(command, "--report", options.report, "FILE",
           "Fit the times to a coded run's report; --stragglers 0 fits best");
  add_number(command, "--workers", options.workers, 1, detail::kMostWorkers, "The ranks, less the coordinator");
  add_number(command, "--t1", options.t1, 0.0, kLongest, "The least of T1, the time to compute one subset's gradient");
  add_number(command, "--rate1", options.rate1, kShortest, kLongest, "The rate of the exponential rest of T1");
  add_number(command, "--t2", options.t2, 0.0, kLongest, "The least of T2, the time to send that gradient whole");
  add_number(command, "--rate2", options.rate2, kShortest, kLongest, "The rate of the exponential rest of T2");
  add_number(command, "--growth", options.growth, 0.0, 1.0,
             "0, the default, for dense gradients; 1 if subsets share no rows");
  add_number(command, "--max-load", options.most_load, 1, kMostLoad, "The largest d to consider; 16 by default");
  return &command;
}

int run_command(int argc, char** argv) {
  CLI::App app("Trains embedding-heavy models on CPUs.", "lacuna");
  app.require_subcommand(0, 1);
  TrainOptions options;
  const CLI::App* const train_command = add_train(app, options);

  std::string model_path;
  std::string data_path;
  CLI::App& predict_command = *app.add_subcommand("predict", "Print a model's probability for each row of a CSV file");
  predict_command.footer("Example:\n  lacuna predict model.safetensors new.csv > predictions.csv");
  add_text(predict_command, "MODEL", model_path, "FILE", "Saved by lacuna train --out")->required();
  add_text(predict_command, "DATA", data_path, "FILE", "Has the model's columns, in any order")->required();

  PlanOptions plan_options;
  const CLI::App* const plan_command = add_plan(app, plan_options);

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    print_result(app.help());
    return 0;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (train_command->parsed()) return train(options);
  if (predict_command.parsed()) {
    predict(model_path, data_path);
  } else if (plan_command->parsed()) {
    plan(plan_options);
  } else {
    throw UsageError("a command is needed: train, predict or plan");
  }
  return 0;
}

}  // namespace
}  // namespace lacuna::cli

int main(int argc, char** argv) {
  using namespace lacuna::cli;
  // Past a file size limit, a write then fails with a message instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run_command(argc, argv);
  } catch (const UsageError& error) {
    print_progress(fmt::format("lacuna: {}\nRun with --help for the usage.", error.what()));
    return kExitUsage;
  } catch (const std::exception& error) {
    print_progress(fmt::format("lacuna: {}", cause_of(error)));
    return kExitFailure;
  }
}
