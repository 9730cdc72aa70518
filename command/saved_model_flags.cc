// The flags of the commands that read a saved model: eval, predict, explain, recommend, pack and export.
#include "flags.h"
#include "subcommands.h"

namespace lacuna::cli {
namespace {

constexpr const char* kSavedModel = "Saved by train or pack";

void add_newcomer_flags(CLI::App& command, std::vector<std::string>& users, std::vector<std::string>& items,
                        std::vector<std::string>& histories) {
  add_paths(command, "--user-features", into(users), "For ranking: the features of new users, as in training");
  add_paths(command, "--item-features", into(items), "For ranking: the features of new items, as in training");
  add_paths(command, "--history", into(histories), "For ranking: logs by which to know their users, who may be new");
}

void add_raw_flag(CLI::App& command, bool& is_raw) {
  command.add_flag("--raw", is_raw, "Do not escape ids that a spreadsheet or a terminal would act on");
}

}  // namespace

CLI::App* add_eval(CLI::App& app, models::EvaluateOptions& options) {
  CLI::App& command = *app.add_subcommand("eval", "Measure a model on labelled rows");
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  add_paths(command, "DATA", into(options.data), "Has the model's label and columns, in any order")->required();
  add_text(command, "--group", options.group, "COLUMN", "Also measure the AUC within each value of this column");
  add_paths(command, "--exclude", into(options.exclude), "For ranking: logs of the items that each user already has");
  add_newcomer_flags(command, options.user_features, options.item_features, options.history);
  add_text(command, "--report", options.report, "FILE", "Write the scores as JSON");
  add_threads_flag(command, options.threads);
  add_examples(command, {"model.safetensors later.csv --group user --report scores.json"});
  return &command;
}

CLI::App* add_predict(CLI::App& app, PredictOptions& options) {
  CLI::App& command = *app.add_subcommand("predict", "Print a model's prediction for each row, as the rows arrive");
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  add_paths(command, "DATA", into(options.data), "Has the model's columns, in any order; - is standard input")
      ->required();
  add_names(command, "--outputs", into(options.outputs), "Print only these of the model's outputs, in this order");
  add_newcomer_flags(command, options.features.users, options.features.items, options.features.histories);
  add_raw_flag(command, options.is_raw);
  add_threads_flag(command, options.threads);
  add_examples(command,
               {"model.safetensors new.csv > predictions.csv", "tail -n +1 -f requests.csv | model.safetensors -"});
  return &command;
}

CLI::App* add_explain(CLI::App& app, ExplainOptions& options) {
  CLI::App& command = *app.add_subcommand("explain", "Print each column's part in each prediction, or its importance");
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  add_paths(command, "DATA", into(options.data), "Has the model's columns, in any order; - is standard input")
      ->required();
  CLI::Option* const importance = command.add_flag(
      "--importance", options.is_importance, "Print how much the loss rises without each column; DATA needs labels");
  add_text(command, "--picture", options.picture, "FILE", "Also draw the importance, as .svg")->needs(importance);
  add_raw_flag(command, options.is_raw);
  add_threads_flag(command, options.threads);
  add_examples(command, {"model.safetensors new.csv > parts.csv",
                         "model.safetensors later.csv --importance --picture importance.svg"});
  return &command;
}

CLI::App* add_recommend(CLI::App& app, RecommendOptions& options) {
  CLI::App& command =
      *app.add_subcommand("recommend", "Print a ranking model's best items for users, or similar items");
  models::Queries& queries = options.queries;
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  add_number<int64_t>(command, "--top", queries.top, 1, kMaxCount, "How many items for each; 10 by default");
  add_paths(command, "--exclude", into(options.files.exclude), "Logs of the items that each user already has");
  CLI::Option* const similar =
      command.add_flag("--similar", queries.similar_items, "For each item, print the items that are most like it");
  add_names(command, "--users", into(queries.ids),
            "Only for these users; by default for all, or for those of --history")
      ->excludes(similar);
  add_names(command, "--items", into(queries.ids), "With --similar: only for these items")->needs(similar);
  add_paths(command, "--from", into(queries.files),
            "Only for the users, or with --similar the items, that these files have");
  add_paths(command, "--among", into(queries.among_files), "Rank only the items that these files have");
  add_newcomer_flags(command, options.features.users, options.features.items, options.features.histories);
  add_raw_flag(command, options.is_raw);
  add_threads_flag(command, options.files.threads);
  add_examples(command, {"model.safetensors --top 20 --exclude views.csv > recommendations.csv",
                         "model.safetensors --users 7,42 --exclude views.csv", "model.safetensors --history visits.csv",
                         "model.safetensors --similar --items 296"});
  return &command;
}

CLI::App* add_pack(CLI::App& app, std::string& model, std::string& out, models::PackOptions& options) {
  CLI::App& command =
      *app.add_subcommand("pack", "Write a model for serving: no optimizer state, and shared between processes");
  add_text(command, "MODEL", model, "FILE", "Saved by train --out")->required();
  add_text(command, "--out", out, "FILE", "The packed model")->required();
  const auto set_precision = [&](int64_t choice) { options.precision = static_cast<Table::Precision>(choice); };
  add_choice(command, "--precision", Table::kPrecisionNames, set_precision,
             "How the tables are stored; by default as in MODEL");
  add_examples(command, {"model.safetensors --out packed.safetensors"});
  return &command;
}

CLI::App* add_export(CLI::App& app, ExportOptions& options) {
  CLI::App& command =
      *app.add_subcommand("export", "Print a model's table with its values, or write the model as ONNX");
  add_text(command, "MODEL", options.model, "FILE", kSavedModel)->required();
  static constexpr std::array<std::string_view, 3> kFormats{"tsv", "word2vec", "onnx"};
  add_text(command, "--table", options.table, "NAME",
           "factors, weights, or a table of deep or of your own model. By default the first that the model has");
  add_text(command, "--column", options.column, "COLUMN", "Only this column's rows");
  add_choice(
      command, "--format", kFormats, [&](int64_t choice) { options.format = kFormats.at(choice); }, "tsv by default");
  add_text(command, "--out", options.out, "FILE", "For onnx: the file to write");
  add_raw_flag(command, options.is_raw);
  add_examples(command, {"model.safetensors --table weights > weights.tsv",
                         "model.safetensors --column item --format word2vec > items.txt",
                         "model.safetensors --format onnx --out model.onnx"});
  return &command;
}

}  // namespace lacuna::cli
