// The flags and the help of each command. Each `add_` function adds one command to `app`, and returns that command.
// Parsing stores the flags' values in the function's other arguments, which must stay alive until then.
#pragma once

#include <lacuna/models/drawing.h>

#include <CLI/CLI.hpp>
#include <string>

#include "commands.h"

namespace lacuna::cli {

// In training_flags.cc.
CLI::App* add_train(CLI::App& app, models::TrainOptions& given, const models::TrainOptions& defaults);
CLI::App* add_graph(CLI::App& app, models::DrawOptions& options, const models::TrainOptions& defaults);
/// The options of either command, once it is parsed: what its flags have put in `given`, and `defaults` for the rest.
models::TrainOptions with_defaults(const CLI::App& command, const models::TrainOptions& given,
                                   models::TrainOptions defaults);
/// Whether the user gave any flag that a resumed run ignores.
bool has_settled_flags(const CLI::App& train_command);
/// Throws an OptionError if the user gave both a saved model and a flag that describes a new one.
void check_graph_flags(const CLI::App& graph_command);

// In saved_model_flags.cc.
CLI::App* add_eval(CLI::App& app, models::EvaluateOptions& options);
CLI::App* add_predict(CLI::App& app, PredictOptions& options);
CLI::App* add_explain(CLI::App& app, ExplainOptions& options);
CLI::App* add_recommend(CLI::App& app, RecommendOptions& options);
CLI::App* add_pack(CLI::App& app, std::string& model, std::string& out, models::PackOptions& options);
CLI::App* add_export(CLI::App& app, ExportOptions& options);

// In plan_flags.cc.
CLI::App* add_plan(CLI::App& app, PlanOptions& options);

}  // namespace lacuna::cli
