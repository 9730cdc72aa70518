// The flags of `lacuna plan`.
#include <lacuna/distributed/code.h>

#include "flags.h"
#include "subcommands.h"

namespace lacuna::cli {

CLI::App* add_plan(CLI::App& app, PlanOptions& options) {
  constexpr double kShortest = 1e-12;
  constexpr double kLongest = 1e12;
  constexpr int kMostLoad = 64;
  CLI::App& command = *app.add_subcommand("plan", "Compare the step times of allreduce and gradient codes, and choose");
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
  add_examples(
      command, {"--workers 8 --t1 1.6 --rate1 0.8 --t2 6 --rate2 0.1", "--report run.json"},
      "Compares allreduce, the star around rank 0, and groups without a coordinator, each on --workers + 1 ranks.\n"
      "A subset is the batch divided by --workers.\n\n");
  return &command;
}

}  // namespace lacuna::cli
