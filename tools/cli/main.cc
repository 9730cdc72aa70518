// The `lacuna` command: its flags, and its exit status.

#include <fmt/format.h>
#include <lacuna/distributed/code.h>
#include <lacuna/models/drawing.h>

#include <CLI/CLI.hpp>
#include <array>
#include <csignal>
#include <limits>
#include <new>

#include "commands.h"
#include "console.h"
#include "flag_names.h"
#include "flags.h"

namespace lacuna::cli {
namespace {

using models::TrainOptions;

constexpr const char* kSchemaGroup = "Columns and features";
constexpr const char* kSavedModel = "Saved by lacuna train or lacuna pack";
constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

// Each is in the order of its enumeration. A value with no name is not offered.
constexpr auto kTasks = std::to_array<std::string_view>({"binary", "regression", "multiclass", "", "ranking"});
constexpr auto kFormats = std::to_array<std::string_view>({"csv", "libsvm", "libffm"});
constexpr auto kAlgorithms = std::to_array<std::string_view>({"auto", "allgather", "doubling", "partition", "dense"});

void add_threads_flag(CLI::App& command, int& threads) {
  constexpr int kMaxThreads = 1024;
  add_number(command, "--threads", threads, 1, kMaxThreads, "One for each core by default");
}

void add_task_flag(CLI::App& command, io::SchemaOptions& options) {
  add_enum<io::Task>(command, "--task", kTasks, options.task, "binary by default; one of ");
}

/// Those that shape the step's graph, on one rank.
void add_model_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Model");
  add_enum<models::ModelType>(command, "--model", models::kModelNames, options.model,
                              "linear by default, and fm for ranking; one of ");
  add_number<int64_t>(command, "--dim", options.dim, 1, models::kMaxDim,
                      fmt::format("The width of the factors; {} by default, and {} for ranking", models::kDefaultDim,
                                  models::kDefaultRankingDim));
  add_enum<Table::Precision>(command, "--table-precision", std::span(Table::kPrecisionNames).first(2),
                             options.table_precision, "How the tables are stored; float32 by default; one of ");
  add_enum<models::OptimizerType>(command, "--optimizer", models::kOptimizerNames, options.optimizer,
                                  "adagrad by default; one of ");
  add_number(command, "--l2", options.l2, 0.0, 1e6,
             "A penalty on the squares of each example's factors or, for linear, weights");
  add_enum<AggregationMethod>(command, "--aggregation-method", models::kAggregationNames, options.aggregation_method,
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
  add_enum<io::Format>(command, "--format", kFormats, options.format, "Guessed by default; one of ");
  command.add_flag_callback(
      "--no-header", [&] { options.header = false; }, "The first line is a row; columns are named 1, 2, 3...");
  command
      .add_option_function<std::string>(
          "--delimiter",
          [&](FlagValue text) {
            if (text.empty()) throw OptionError("--delimiter is empty");
            options.delimiter = text == "\\t" ? "\t" : text;
          },
          "What stands between the cells, with \\t for a tab; guessed by default")
      ->type_name("TEXT");
  command.add_flag("--pad-rows", options.pad_rows, "Take the cells that a short row lacks at its end as empty");
  add_names(command, "--columns", options.columns, "Learn from these columns only");
  add_names(command, "--ignore", options.ignore, "Leave these columns out");
  add_names(command, "--numeric", options.numeric, "Read these columns as amounts");
  add_names(command, "--categorical", options.categorical, "Read these columns as categories");
  add_names(command, "--multi", options.multi, "Read these columns as lists of categories");
  const auto set_separator = [&](FlagValue text) {
    if (text.size() != 1) throw OptionError(fmt::format("--multi-separator: {} is not one character", in_quotes(text)));
    options.multi_separator = text[0];
  };
  command
      .add_option_function<std::string>("--multi-separator", set_separator,
                                        "What stands between a list's categories; | by default")
      ->type_name("C");
  command.add_flag("--cross", options.cross, "Add a feature for every pair of columns");
  add_number<int64_t>(command, "--min-count", options.min_count, 1, kMaxCount,
                      "Leave out values that occur less often");
  add_number<int64_t>(command, "--hash-rows", options.hash_rows, 1, kMaxCount,
                      "Hash all values into this many rows, and keep no vocabulary");
}

void add_ranking_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group(kSchemaGroup);
  add_text(command, "--user", options.user, "COLUMN", "For ranking: the column of users");
  add_text(command, "--item", options.item, "COLUMN", "For ranking: the column of items");
  command.option_defaults()->group("Features for ranking");
  add_paths(command, "--user-features", options.user_features, "A row for each user, with the --user column");
  add_paths(command, "--item-features", options.item_features,
            "A row for each item, with the --item column; its new items are ranked too");
}

void add_training_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Training");
  add_number(command, "--learning-rate", options.learning_rate, 1e-30, 1e38,
             "By default, chosen for the optimizer and the number of features");
  add_number<int64_t>(command, "--epochs", options.epochs, 1, kMaxCount,
                      "By default, chosen on a held-out part of DATA");
  add_number<int64_t>(command, "--batch-size", options.batch_size, 1, kMaxCount,
                      "256 by default, and less for a small file");
  add_number<uint64_t>(command, "--seed", options.seed, 0, std::numeric_limits<uint64_t>::max(),
                       "0 by default; the same seed gives the same model");
  add_threads_flag(command, options.threads);
  add_number<int64_t>(command, "--checkpoint-every", options.checkpoint_every, 1, kMaxCount,
                      "Save to --out after every so many steps");
  add_text(command, "--resume", options.resume, "MODEL", "Go on from this model, with the same rows or new ones");
}

void add_stream_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Streams");
  command.add_flag("--stream", options.stream,
                   "Learn from each row once, as it arrives; DATA may be a pipe without end");
  add_number<int64_t>(command, "--admit-after", options.admit_after, 1, kMaxCount,
                      "Give a value its row once so many steps have held it; 1 by default");
  add_number<int64_t>(command, "--forget-after", options.forget_after, 1, kMaxCount,
                      "Forget a value that so many steps in a row have not held");
  add_number<int64_t>(
      command, "--max-rows", options.max_rows, 1, kMaxCount,
      fmt::format("Past so many values, forget those seen least recently; {} by default", models::kDefaultMaxRows));
  add_number(command, "--checkpoint-seconds", options.checkpoint_seconds, 0.001, 1e9,
             "Save to --out after every so many seconds");
  command.add_flag("--deltas", options.deltas, "After the first save, save only the changes, as MODEL.delta-1, -2...");
}

void add_distributed_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Under mpirun");
  command.add_flag("--shard-tables", options.shard_tables,
                   "Divide the rows of large tables among the ranks; --out is then a folder");
  add_enum<distributed::Algorithm>(command, "--allreduce", kAlgorithms, options.allreduce,
                                   "How sparse gradients are summed across ranks: ");
  add_number(command, "--stragglers", options.stragglers, 0, distributed::kMostWorkers,
             "Sum by a gradient code, and do without this many workers of each group; rank 0 coordinates");
  add_number(command, "--reduction", options.reduction, 1, distributed::kMostWorkers,
             "Sum by a gradient code, with replies this many times shorter");
}

void add_new_features_flags(CLI::App& command, std::vector<std::string>& users, std::vector<std::string>& items) {
  add_paths(command, "--user-features", users, "For ranking: the features of new users, as in training");
  add_paths(command, "--item-features", items, "For ranking: the features of new items, as in training");
}

CLI::App* add_train(CLI::App& app, TrainOptions& options) {
  CLI::App& command =
      *app.add_subcommand("train", "Train a model of one column of a file, or a recommender from a log");
  command.footer(
      "Examples:\n"
      "  lacuna train clicks.csv --label clicked --cross --test later.csv --out model.safetensors\n"
      "  lacuna train ratings.csv --label rating --task regression --model fm --columns user,item --out "
      "model.safetensors\n"
      "  lacuna train views.csv --task ranking --user user --item movie --out model.safetensors\n"
      "  lacuna train day_1.tsv.gz day_2.tsv.gz --no-header --label 1 --hash-rows 4000000 --epochs 1 --out "
      "model.safetensors\n"
      "  lacuna train day_3.tsv.gz --resume model.safetensors --out model.safetensors\n"
      "  tail -n +1 -f clicks.csv | lacuna train - --stream --label clicked --checkpoint-seconds 60 --out "
      "model.safetensors");
  add_paths(command, "DATA", options.data, "Delimited text, LIBSVM or libffm; plain, compressed or a folder of parts")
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
  add_ranking_flags(command, options);
  add_training_flags(command, options);
  add_stream_flags(command, options);
  add_distributed_flags(command, options);
  add_number(command, "--timeout", options.world.timeout_seconds, 0.001, 1e9,
             "Seconds to wait for a silent rank; 300 by default");
  return &command;
}

CLI::App* add_eval(CLI::App& app, models::EvaluateOptions& options) {
  CLI::App& command = *app.add_subcommand("eval", "Measure a model on labelled rows");
  command.footer("Example:\n  lacuna eval model.safetensors later.csv --group user --report scores.json");
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  add_paths(command, "DATA", options.data, "Has the model's label and columns, in any order")->required();
  add_text(command, "--group", options.group, "COLUMN", "Also measure the AUC within each value of this column");
  add_paths(command, "--exclude", options.exclude, "For ranking: logs of the items that each user already has");
  add_new_features_flags(command, options.user_features, options.item_features);
  add_text(command, "--report", options.report, "FILE", "Write the scores as JSON");
  add_threads_flag(command, options.threads);
  return &command;
}

CLI::App* add_predict(CLI::App& app, PredictOptions& options) {
  CLI::App& command = *app.add_subcommand("predict", "Print a model's prediction for each row, as the rows arrive");
  command.footer(
      "Examples:\n  lacuna predict model.safetensors new.csv > predictions.csv\n"
      "  tail -n +1 -f requests.csv | lacuna predict model.safetensors -");
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  add_paths(command, "DATA", options.data, "Has the model's columns, in any order; - is standard input")->required();
  add_new_features_flags(command, options.features.users, options.features.items);
  add_threads_flag(command, options.threads);
  return &command;
}

CLI::App* add_recommend(CLI::App& app, RecommendOptions& options) {
  CLI::App& command =
      *app.add_subcommand("recommend", "Print a ranking model's best items for users, or similar items");
  command.footer(
      "Examples:\n  lacuna recommend model.safetensors --top 20 --exclude views.csv > recommendations.csv\n"
      "  lacuna recommend model.safetensors --users 7,42 --exclude views.csv\n"
      "  lacuna recommend model.safetensors --similar --items 296");
  models::Queries& queries = options.queries;
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  add_number<int64_t>(command, "--top", queries.top, 1, kMaxCount, "How many items for each; 10 by default");
  add_paths(command, "--exclude", options.files.exclude, "Logs of the items that each user already has");
  CLI::Option* const similar =
      command.add_flag("--similar", queries.similar_items, "For each item, print the items that are most like it");
  add_names(command, "--users", queries.ids, "Only for these users; by default for all")->excludes(similar);
  add_names(command, "--items", queries.ids, "With --similar: only for these items")->needs(similar);
  add_paths(command, "--from", queries.files, "Only for the users, or with --similar the items, that these files have");
  add_paths(command, "--among", queries.among_files, "Rank only the items that these files have");
  add_new_features_flags(command, options.features.users, options.features.items);
  add_threads_flag(command, options.files.threads);
  return &command;
}

CLI::App* add_pack(CLI::App& app, std::string& model, std::string& out, models::PackOptions& options) {
  CLI::App& command =
      *app.add_subcommand("pack", "Write a model for serving: no optimizer state, and shared between processes");
  command.footer("Example:\n  lacuna pack model.safetensors --out packed.safetensors");
  add_text(command, "MODEL", model, "FILE", "Saved by lacuna train --out")->required();
  add_text(command, "--out", out, "FILE", "The packed model")->required();
  add_enum<Table::Precision>(command, "--precision", Table::kPrecisionNames, options.precision,
                             "How the tables are stored; by default as in MODEL; one of ");
  return &command;
}

CLI::App* add_export(CLI::App& app, ExportOptions& options) {
  CLI::App& command = *app.add_subcommand("export", "Print a model's table, with the value that each row stands for");
  command.footer(
      "Examples:\n  lacuna export model.safetensors --table weights > weights.tsv\n"
      "  lacuna export model.safetensors --column item --format word2vec > items.txt");
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  add_choice(
      command, "--table", {"factors", "weights"}, [&](FlagValue name) { options.table = name; },
      "By default the first that the model has of ");
  add_text(command, "--column", options.column, "COLUMN", "Only this column's rows");
  add_choice(
      command, "--format", {"tsv", "word2vec"}, [&](FlagValue name) { options.format = name; },
      "tsv by default; one of ");
  return &command;
}

CLI::App* add_graph(CLI::App& app, models::DrawOptions& options) {
  CLI::App& command = *app.add_subcommand("graph", "Draw a model's training step");
  command.footer(
      "Examples:\n  lacuna graph model.safetensors --out step.svg\n"
      "  lacuna graph --model deepfm --stage forward --out model.png\n"
      "  lacuna graph --model fm --stragglers 1 --reduction 2 --collapse '*' --out coded.svg");
  add_text(command, "MODEL", options.training.resume, "FILE", "A saved model; by default a new one, of 10 columns");
  add_text(command, "--out", options.out, "FILE", ".svg, .png, .dot or .txt; by default DOT is printed");
  add_text(command, "--stage", options.stage, "NAME",
           "forward, written (with the gradients), a pass's name, or by default final");
  add_names(command, "--collapse", options.picture.collapse,
            "Draw each of these scopes as one box; * stands for any text");
  command.add_flag("!--no-abridge", options.picture.abridge, "Draw every arrow, and each of many like branches");
  add_model_flags(command, options.training);
  add_task_flag(command, options.training.schema);
  add_distributed_flags(command, options.training);
  add_number(command, "--ranks", options.ranks, 1, distributed::kMostWorkers + 1,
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
  add_number(command, "--workers", options.workers, 1, distributed::kMostWorkers, "The ranks, less the coordinator");
  add_number(command, "--t1", options.t1, 0.0, kLongest, "The least of T1, the time to compute one subset's gradient");
  add_number(command, "--rate1", options.rate1, kShortest, kLongest, "The rate of the exponential rest of T1");
  add_number(command, "--t2", options.t2, 0.0, kLongest, "The least of T2, the time to send that gradient whole");
  add_number(command, "--rate2", options.rate2, kShortest, kLongest, "The rate of the exponential rest of T2");
  add_number(command, "--growth", options.growth, 0.0, 1.0,
             "0, the default, for dense gradients; 1 if subsets share no rows");
  add_number(command, "--max-load", options.most_load, 1, kMostLoad, "The largest d to consider; 16 by default");
  return &command;
}

bool has_schema_flags(CLI::App& train_command) {
  const auto is_given = [](CLI::Option* flag) { return flag->get_group() == kSchemaGroup && flag->count() > 0; };
  return !train_command.get_options(is_given).empty();
}

void draw(const models::DrawOptions& options, const CLI::App& command) {
  if (command.count("MODEL") > 0 && command.count("--model") + command.count("--dim") + command.count("--task") > 0)
    throw OptionError("--model, --dim and --task cannot go with MODEL, which has its own");
  const std::string dot = models::draw(options);
  if (options.out.empty()) print_result(dot);
}

void pack(const std::string& model, const std::string& out, const models::PackOptions& options) {
  models::ModelFile file(model);
  note_if_unfinished(file, model);
  file.pack(out, options);
}

void run_command(int argc, char** argv) {
  CLI::App app("Trains embedding-heavy models on CPUs.", "lacuna");
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", "lacuna " LACUNA_VERSION);
  TrainOptions train_options;
  CLI::App* const train_command = add_train(app, train_options);
  models::EvaluateOptions eval_options;
  const CLI::App* const eval_command = add_eval(app, eval_options);
  PredictOptions predict_options;
  const CLI::App* const predict_command = add_predict(app, predict_options);
  RecommendOptions recommend_options;
  const CLI::App* const recommend_command = add_recommend(app, recommend_options);
  std::string to_pack;
  std::string packed;
  models::PackOptions pack_options;
  const CLI::App* const pack_command = add_pack(app, to_pack, packed, pack_options);
  ExportOptions export_options;
  const CLI::App* const export_command = add_export(app, export_options);
  models::DrawOptions draw_options;
  const CLI::App* const graph_command = add_graph(app, draw_options);
  PlanOptions plan_options;
  const CLI::App* const plan_command = add_plan(app, plan_options);

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return print_result(app.help());
  } catch (const CLI::CallForVersion& version) {
    return print_result(fmt::format("{}\n", version.what()));
  } catch (const std::exception& error) {
    // mpirun may hide the exit status, so an old report must not stay after bad usage either.
    for (const CLI::App* const command : {static_cast<const CLI::App*>(train_command), eval_command})
      std::ranges::for_each(command->get_option("--report")->results(), models::invalidate_report);
    throw OptionError(error.what());
  }
  if (train_command->parsed())
    return train(train_options, !train_options.resume.empty() && has_schema_flags(*train_command));
  if (graph_command->parsed()) return draw(draw_options, *graph_command);
  if (plan_command->parsed()) return plan(plan_options);
  if (app.get_subcommands().empty())
    throw OptionError("a command is needed: train, eval, predict, recommend, pack, export, graph or plan");
  // Under mpirun, the others still do their work once.
  if (distributed::launched_rank() != 0) return;
  if (eval_command->parsed()) return eval(eval_options);
  if (predict_command->parsed()) return predict(predict_options);
  if (recommend_command->parsed()) return recommend(recommend_options);
  if (pack_command->parsed()) return pack(to_pack, packed, pack_options);
  if (export_command->parsed()) return export_table(export_options);
}

}  // namespace
}  // namespace lacuna::cli

int main(int argc, char** argv) {
  using namespace lacuna::cli;
  // Past a file size limit, a write then fails with a message instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    run_command(argc, argv);
    return 0;
  } catch (const OptionError& error) {
    print_progress(fmt::format("lacuna: {}\nRun with --help for the usage.", with_flag_names(error.what())));
    return kExitUsage;
  } catch (const lacuna::models::RunError&) {
    // One rank has printed the cause.
  } catch (const std::bad_alloc&) {
    print_progress("lacuna: out of memory");
  } catch (const std::exception& error) {
    print_progress("lacuna: " + with_flag_names(error.what()));
  }
  return kExitFailure;
}
