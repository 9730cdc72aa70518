// Reads the command line, runs the command that it names, and turns the outcome into a message and an exit status.
#include <fmt/format.h>
#include <lacuna/models/command.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <new>

#include "commands.h"
#include "console.h"
#include "flag_names.h"
#include "subcommands.h"

namespace lacuna::cli {
namespace {

/// Throws an OptionError for bad usage. Whatever the command throws is passed on.
void dispatch(const std::string& program, int argc, char** argv, const models::TrainOptions& defaults) {
  CLI::App app(defaults.network ? "Trains and serves this program's model." : "Trains embedding-heavy models on CPUs.",
               program);
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", "lacuna " LACUNA_VERSION);
  models::TrainOptions train_options;
  const CLI::App* const train_command = add_train(app, train_options, defaults);
  models::EvaluateOptions eval_options;
  const CLI::App* const eval_command = add_eval(app, eval_options);
  PredictOptions predict_options;
  const CLI::App* const predict_command = add_predict(app, predict_options);
  ExplainOptions explain_options;
  const CLI::App* const explain_command = add_explain(app, explain_options);
  RecommendOptions recommend_options;
  const CLI::App* const recommend_command = add_recommend(app, recommend_options);
  std::string to_pack;
  std::string packed;
  models::PackOptions pack_options;
  const CLI::App* const pack_command = add_pack(app, to_pack, packed, pack_options);
  ExportOptions export_options;
  const CLI::App* const export_command = add_export(app, export_options);
  models::DrawOptions draw_options;
  const CLI::App* const graph_command = add_graph(app, draw_options, defaults);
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
    for (const CLI::App* const command : {train_command, eval_command})
      std::ranges::for_each(command->get_option("--report")->results(), models::invalidate_report);
    throw models::OptionError(error.what());
  }
  if (train_command->parsed()) {
    const models::TrainOptions options = with_defaults(*train_command, train_options, defaults);
    return train(program, options, !options.resume.empty() && has_settled_flags(*train_command));
  }
  if (graph_command->parsed()) {
    check_graph_flags(*graph_command);
    draw_options.training = with_defaults(*graph_command, draw_options.training, defaults);
    return draw_graph(draw_options);
  }
  if (plan_command->parsed()) return plan(plan_options);
  if (app.get_subcommands().empty())
    throw models::OptionError(
        "a command is needed: train, eval, predict, explain, recommend, pack, export, graph or plan");
  // Under mpirun, the others still do their work once.
  if (distributed::launched_rank() != 0) return;
  if (eval_command->parsed()) return eval(program, eval_options);
  if (predict_command->parsed()) return predict(predict_options);
  if (explain_command->parsed()) return explain(explain_options);
  if (recommend_command->parsed()) return recommend(recommend_options);
  if (pack_command->parsed()) return pack(to_pack, packed, pack_options);
  if (export_command->parsed())
    return export_options.format == "onnx" ? export_onnx(export_options) : export_table(export_options);
}

}  // namespace
}  // namespace lacuna::cli

int lacuna::models::run_command(int argc, char** argv, const Definition& define, const TrainOptions& defaults) {
  TrainOptions options = defaults;
  if (define) options.network = define;
  const std::string program =
      options.network && argc > 0 ? std::filesystem::path(argv[0]).filename().string() : "lacuna";
  // Past a file size limit, a write then fails with a message instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    cli::dispatch(program, argc, argv, options);
    return 0;
  } catch (const OptionError& error) {
    cli::print_progress(
        fmt::format("{}: {}\nRun with --help for the usage.", program, cli::with_flag_names(error.what())));
    return cli::kExitUsage;
  } catch (const StoppedError&) {
    return kExitCanGoOn;
  } catch (const RunError&) {
    // One rank has printed the cause.
  } catch (const std::bad_alloc&) {
    cli::print_progress(program + ": out of memory");
  } catch (const std::exception& error) {
    cli::print_progress(program + ": " + cli::with_flag_names(error.what()));
  }
  return cli::kExitFailure;
}
