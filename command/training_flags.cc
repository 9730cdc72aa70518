// The flags of `lacuna train`, and of `lacuna graph`, which shares those that shape the training step.
#include <fmt/format.h>
#include <lacuna/distributed/code.h>
#include <lacuna/models/option_names.h>

#include <limits>

#include "flags.h"
#include "subcommands.h"

namespace lacuna::cli {
namespace {

using models::TrainOptions;

constexpr const char* kSchemaGroup = "Columns and features";

void add_task_flag(CLI::App& command, io::SchemaOptions& options) {
  add_enum<io::Task>(command, "--task", models::kTaskNames, options.task, "binary by default; one of ");
}

/// Those that shape the step's graph, on one rank.
void add_model_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Model");
  if (!options.network) {
    add_enum<models::ModelType>(command, "--model", models::kModelNames, options.model,
                                "linear by default, and fm for ranking; one of ");
    add_number<int64_t>(command, "--dim", options.dim, 1, models::kMaxDim,
                        fmt::format("The width of the factors; {} by default, and {} for ranking", models::kDefaultDim,
                                    models::kDefaultRankingDim));
  }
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
  add_names(command, "--classes", options.classes, "The label's classes, if some may come late; others are refused");
  add_text(command, "--weight", options.weight, "COLUMN", "How much each row counts");
  add_enum<io::Format>(command, "--format", models::kFormatNames, options.format, "Guessed by default; one of ");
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
  add_number(command, "--max-bad-share", options.max_bad_share, 0.0, 1.0,
             fmt::format("Stop if more than this share of recent rows are bad; {} by default, and 0 stops at the first",
                         models::kDefaultMaxBadShare));
  add_number(command, "--checkpoint-seconds", options.checkpoint_seconds, 0.001, 1e9,
             "Save to --out after every so many seconds");
  command.add_flag("--deltas", options.deltas, "After the first save, save only the changes, as MODEL.delta-1, -2...");
}

void add_distributed_flags(CLI::App& command, TrainOptions& options) {
  command.option_defaults()->group("Under mpirun");
  command.add_flag("--shard-tables", options.shard_tables,
                   "Divide the rows of large tables among the ranks; --out is then a folder");
  add_enum<distributed::Algorithm>(command, "--allreduce", models::kAllreduceNames, options.allreduce,
                                   "How sparse gradients are summed across ranks: ");
  add_number(command, "--stragglers", options.stragglers, 0, distributed::kMostWorkers,
             "Sum by a gradient code, and do without this many ranks of each group");
  add_number(command, "--reduction", options.reduction, 1, distributed::kMostWorkers,
             "Sum by a gradient code, with replies this many times shorter");
  command.add_flag("--no-coordinator", options.no_coordinator,
                   "With either of those: groups act as ranks, so that rank 0 too may be late or lost");
}

}  // namespace

CLI::App* add_train(CLI::App& app, TrainOptions& options) {
  CLI::App& command =
      *app.add_subcommand("train", "Train a model of one column of a file, or a recommender from a log");
  add_paths(command, "DATA", options.data,
            "Delimited text, LIBSVM, libffm or Parquet; plain, compressed or a folder of parts")
      ->required(options.data.empty());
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
  if (!options.network) add_ranking_flags(command, options);
  add_training_flags(command, options);
  add_stream_flags(command, options);
  add_distributed_flags(command, options);
  add_number(command, "--timeout", options.world.timeout_seconds, 0.001, 1e9,
             "Seconds to wait for a silent rank; 300 by default");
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

CLI::App* add_graph(CLI::App& app, models::DrawOptions& options) {
  CLI::App& command = *app.add_subcommand("graph", "Draw a model's training step");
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
  add_examples(command, {"model.safetensors --out step.svg", "--model deepfm --stage forward --out model.png",
                         "--model fm --stragglers 1 --reduction 2 --collapse '*' --out coded.svg"});
  return &command;
}

bool has_schema_flags(CLI::App& train_command) {
  const auto is_given = [](CLI::Option* flag) { return flag->get_group() == kSchemaGroup && flag->count() > 0; };
  return !train_command.get_options(is_given).empty();
}

void check_graph_flags(const CLI::App& graph_command) {
  const auto given = [&](const char* flag) {
    return graph_command.get_option_no_throw(flag) && graph_command.count(flag) > 0;
  };
  if (given("MODEL") && (given("--model") || given("--dim") || given("--task")))
    throw OptionError("--model, --dim and --task cannot go with MODEL, which has its own");
}

}  // namespace lacuna::cli
