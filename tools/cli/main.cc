// The `lacuna` command: its flags, and its exit status.

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <limits>

#include "distributed/coded/codes/design.h"
#include "distributed/collectives/algorithms.h"
#include "io/features/schema.h"
#include "io/text/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/flags.h"
#include "tools/cli/model.h"
#include "tools/cli/optimizers.h"
#include "tools/cli/report.h"

namespace lacuna::cli {
namespace {

constexpr const char* kSchemaGroup = "Columns and features";

constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

void add_task_flag(CLI::App& command, io::SchemaOptions& options) {
  add_enum<io::Task>(command, "--task", {"binary", "regression"}, options.task, "binary by default; one of ");
}

/// Those that shape the step's graph, on one rank.
void add_model_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Model");
  add_choice(
      command, "--model", model_names(), [&](FlagValue name) { options.model = name; }, "linear by default; one of ");
  add_number<int64_t>(command, "--dim", options.dim, 1, kMaxDim,
                      fmt::format("The width of the factors; {} by default", kDefaultDim));
  add_choice(
      command, "--optimizer", optimizer_names(), [&](FlagValue name) { options.optimizer = name; },
      "adagrad by default; one of ");
  add_number(command, "--l2", options.l2, 0.0, 1e6,
             "A penalty on the squares of each example's factors or, for linear, weights");
  add_enum<AggregationMethod>(command, "--aggregation-method", aggregation_names(), options.aggregation_method,
                              "How gradient terms are summed: ");
}

void add_schema_flags(CLI::App& command, io::SchemaOptions& options) {
  command.option_defaults()->group(kSchemaGroup);
  add_task_flag(command, options);
  command
      .add_option_function<std::string>(
          "--positive", [&](FlagValue text) { options.positive = text; },
          "The label of class 1; by default 1, true or yes, or else the rarer")
      ->type_name("TEXT");
  add_text(command, "--weight", options.weight, "COLUMN", "How much each row counts");
  add_enum<io::Format>(command, "--format", {"csv", "libsvm", "libffm"}, options.format, "Guessed by default; one of ");
  command.add_flag_callback(
      "--no-header", [&] { options.header = false; }, "The first line is a row; columns are named 1, 2, 3...");
  add_names(command, "--columns", options.columns, "Learn from these columns only");
  add_names(command, "--ignore", options.ignore, "Leave these columns out");
  add_names(command, "--numeric", options.numeric, "Read these columns as amounts");
  add_names(command, "--categorical", options.categorical, "Read these columns as categories");
  add_names(command, "--multi", options.multi, "Read these columns as lists of categories");
  const auto set_separator = [&](FlagValue text) {
    if (text.size() != 1) throw UsageError(fmt::format("--multi-separator: {} is not one character", io::quote(text)));
    options.multi_separator = text[0];
  };
  command
      .add_option_function<std::string>("--multi-separator", set_separator,
                                        "What stands between a list's categories; | by default")
      ->type_name("C");
  command.add_flag("--cross", options.cross, "Add a feature for every pair of columns");
  add_number<int64_t>(command, "--min-count", options.min_count, 1, io::kMaxTableRows,
                      "Leave out values that occur less often");
  add_number<int64_t>(command, "--hash-rows", options.hash_rows, 1, io::kMaxTableRows,
                      "Hash all values into this many rows, and keep no vocabulary");
}

void add_training_flags(CLI::App& command, TrainOptions& options) {
  constexpr int kMaxThreads = 1024;
  command.option_defaults()->group("Training");
  add_number(command, "--learning-rate", options.learning_rate, 1e-30, 1e38,
             "By default, chosen for the optimizer and the number of features");
  add_number<int64_t>(command, "--epochs", options.epochs, 1, kMaxCount,
                      "By default, chosen on a held-out part of DATA");
  add_number<int64_t>(command, "--batch-size", options.batch_size, 1, kMaxCount,
                      "256 by default, and less for a small file");
  add_number<uint64_t>(command, "--seed", options.seed, 0, std::numeric_limits<uint64_t>::max(),
                       "0 by default; the same seed gives the same model");
  add_number(command, "--threads", options.threads, 1, kMaxThreads, "One for each core by default");
  add_number<int64_t>(command, "--checkpoint-every", options.checkpoint_every, 1, kMaxCount,
                      "Save to --out after every so many steps");
  add_text(command, "--resume", options.resume, "MODEL", "Go on from this model, with the same rows or new ones");
}

void add_distributed_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Under mpirun");
  add_enum<distributed::Algorithm>(command, "--allreduce",
                                   {detail::kAlgorithmNames.begin(), detail::kAlgorithmNames.end()}, options.allreduce,
                                   "How sparse gradients are summed across ranks: ");
  add_number(command, "--stragglers", options.stragglers, 0, detail::kMostWorkers,
             "Sum by a gradient code, and do without this many workers of each group; rank 0 coordinates");
  add_number(command, "--reduction", options.reduction, 1, detail::kMostWorkers,
             "Sum by a gradient code, with replies this many times shorter");
}

CLI::App* add_train(CLI::App& app, TrainOptions& options) {
  CLI::App& command = *app.add_subcommand("train", "Train a model of one column of a file");
  command.footer(
      "Examples:\n"
      "  lacuna train clicks.csv --label clicked --cross --test later.csv --out model.safetensors\n"
      "  lacuna train ratings.csv --label rating --task regression --model fm --columns user,item --out "
      "model.safetensors\n"
      "  lacuna train day_1.tsv.gz day_2.tsv.gz --no-header --label 1 --hash-rows 4000000 --epochs 1 --out "
      "model.safetensors\n"
      "  lacuna train day_3.tsv.gz --resume model.safetensors --out model.safetensors");
  add_paths(command, "DATA", options.data, "Comma-, tab- or semicolon-separated text, LIBSVM or libffm; plain or gzip")
      ->required();
  add_text(command, "--label", options.schema.label, "COLUMN", "The column to predict; LIBSVM and libffm need none");
  add_paths(command, "--test", options.test, "Rows to measure the model on; they never steer training");
  add_text(command, "--out", options.out, "MODEL", "Save the model, as safetensors");
  add_text(command, "--report", options.report, "FILE", "Write the outcome as JSON");
  add_text(command, "--graph", options.graph, "FILE",
           "Draw the training step as .svg, .png, .dot or .txt; with --trace, it shows times");
  add_text(command, "--curves", options.curves, "FILE", "Plot the learning curves as .svg");
  add_text(command, "--trace", options.trace, "FILE", "Write a timeline of the first steps, as Chrome trace JSON");
  add_number<int64_t>(command, "--trace-steps", options.trace_steps, 1, kMaxCount, "How many steps; 100 by default");

  add_model_flags(command, options);
  add_schema_flags(command, options.schema);
  command.callback([&] {
    options.has_schema_flags =
        !command.get_options([](CLI::Option* flag) { return flag->get_group() == kSchemaGroup && flag->count() > 0; })
             .empty();
  });
  add_training_flags(command, options);
  add_distributed_flags(command, options);
  add_number(command, "--timeout", options.world.timeout_seconds, 0.001, 1e9,
             "Seconds to wait for a silent rank; 300 by default");
  return &command;
}

CLI::App* add_export(CLI::App& app, ExportOptions& options) {
  CLI::App& command = *app.add_subcommand("export", "Print a model's table, with the value that each row stands for");
  command.footer(
      "Examples:\n  lacuna export model.safetensors --table weights > weights.tsv\n"
      "  lacuna export model.safetensors --column item --format word2vec > items.txt");
  add_text(command, "MODEL", options.model, "FILE", "Saved by lacuna train --out")->required();
  add_choice(
      command, "--table", {"factors", "weights"}, [&](FlagValue name) { options.table = name; },
      "By default the first that the model has of ");
  add_text(command, "--column", options.column, "COLUMN", "Only this column's rows");
  add_choice(
      command, "--format", {"tsv", "word2vec"}, [&](FlagValue name) { options.format = name; },
      "tsv by default; one of ");
  return &command;
}

CLI::App* add_graph(CLI::App& app, GraphOptions& options) {
  CLI::App& command = *app.add_subcommand("graph", "Draw a model's training step");
  command.footer(
      "Examples:\n  lacuna graph model.safetensors --out step.svg\n"
      "  lacuna graph --model deepfm --stage forward --out model.png\n"
      "  lacuna graph --model fm --stragglers 1 --reduction 2 --collapse '*' --out coded.svg");
  add_text(command, "MODEL", options.model, "FILE", "Saved by lacuna train --out; by default a new one, of 10 columns");
  add_text(command, "--out", options.out, "FILE", ".svg, .png, .dot or .txt; by default DOT is printed");
  add_text(command, "--stage", options.stage, "NAME",
           "forward, written (with the gradients), a pass's name, or by default final");
  add_names(command, "--collapse", options.picture.collapse,
            "Draw each of these scopes as one box; * stands for any text");
  command.add_flag("!--no-abridge", options.picture.abridge, "Draw every arrow, and each of many like branches");
  add_model_flags(command, options.training);
  add_task_flag(command, options.training.schema);
  command.callback([&] { options.has_task = command.count("--task") > 0; });
  add_distributed_flags(command, options.training);
  add_number(command, "--ranks", options.ranks, 1, detail::kMostWorkers + 1,
             "Draw it as for so many; no mpirun is needed");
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
  app.set_version_flag("--version", "lacuna " LACUNA_VERSION);
  TrainOptions options;
  const CLI::App* const train_command = add_train(app, options);

  std::string model_path;
  std::vector<std::string> data_paths;
  CLI::App& predict_command = *app.add_subcommand("predict", "Print a model's prediction for each row of a file");
  predict_command.footer("Example:\n  lacuna predict model.safetensors new.csv > predictions.csv");
  add_text(predict_command, "MODEL", model_path, "FILE", "Saved by lacuna train --out")->required();
  add_paths(predict_command, "DATA", data_paths, "Has the model's columns, in any order")->required();

  ExportOptions export_options;
  const CLI::App* const export_command = add_export(app, export_options);
  GraphOptions graph_options;
  const CLI::App* const graph_command = add_graph(app, graph_options);
  PlanOptions plan_options;
  const CLI::App* const plan_command = add_plan(app, plan_options);

  // Also after bad usage, since mpirun may hide the exit status.
  const auto supersede_old_reports = [&] {
    std::ranges::for_each(train_command->get_option("--report")->results(), supersede_old_report);
  };
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    print_result(app.help());
    return 0;
  } catch (const CLI::CallForVersion& version) {
    print_result(fmt::format("{}\n", version.what()));
    return 0;
  } catch (const std::exception& error) {
    supersede_old_reports();
    throw UsageError(error.what());
  }
  supersede_old_reports();
  if (train_command->parsed()) return train(options);
  if (predict_command.parsed()) {
    predict(model_path, data_paths);
  } else if (export_command->parsed()) {
    export_table(export_options);
  } else if (graph_command->parsed()) {
    draw_graph(graph_options);
  } else if (plan_command->parsed()) {
    plan(plan_options);
  } else {
    throw UsageError("a command is needed: train, predict, export, graph or plan");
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
