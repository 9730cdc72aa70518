#include "dispatch.h"

#include <fmt/format.h>

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "subcommands.h"

namespace lacuna::cli {

void run_command(int argc, char** argv) {
  CLI::App app("Trains embedding-heavy models on CPUs.", "lacuna");
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", "lacuna " LACUNA_VERSION);
  models::TrainOptions train_options;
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
    throw models::OptionError(error.what());
  }
  if (train_command->parsed())
    return train(train_options, !train_options.resume.empty() && has_schema_flags(*train_command));
  if (graph_command->parsed()) {
    check_graph_flags(*graph_command);
    return draw_graph(draw_options);
  }
  if (plan_command->parsed()) return plan(plan_options);
  if (app.get_subcommands().empty())
    throw models::OptionError("a command is needed: train, eval, predict, recommend, pack, export, graph or plan");
  // Under mpirun, the others still do their work once.
  if (distributed::launched_rank() != 0) return;
  if (eval_command->parsed()) return eval(eval_options);
  if (predict_command->parsed()) return predict(predict_options);
  if (recommend_command->parsed()) return recommend(recommend_options);
  if (pack_command->parsed()) return pack(to_pack, packed, pack_options);
  if (export_command->parsed())
    return export_options.format == "onnx" ? export_onnx(export_options) : export_table(export_options);
}

}  // namespace lacuna::cli
