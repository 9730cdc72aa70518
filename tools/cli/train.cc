#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <exception>
#include <filesystem>

#include "distributed/peers.h"
#include "io/file.h"
#include "io/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/model_file.h"
#include "tools/cli/picture.h"
#include "tools/cli/report.h"
#include "tools/cli/trainer.h"
#include "tools/cli/usage.h"

namespace lacuna::cli {
namespace {

double positive_share(const Examples& examples) {
  return static_cast<double>(std::ranges::count(examples.labels, 1)) / examples.labels.size();
}

distributed::CodedOptions code_for(const TrainOptions& options) {
  return {.stragglers = options.stragglers.value_or(0), .reduction = options.reduction.value_or(1)};
}

Strategy strategy_for(const TrainOptions& options, const distributed::World& world) {
  if (options.is_coded()) return distributed::coded(world, code_for(options));
  return distributed::allreduce(world, {options.allreduce.value_or(distributed::Algorithm::AUTO)});
}

void print_ranks(const TrainOptions& options, int ranks) {
  const distributed::CodedOptions code = code_for(options);
  if (!options.is_coded()) {
    if (ranks > 1) print_progress(fmt::format("{} ranks share each batch", ranks));
  } else if (ranks == 1) {
    print_progress("note: one process has no workers, so nothing is coded; start it with mpirun");
  } else {
    print_progress(
        fmt::format("rank 0 coordinates {}; each computes {} of a batch's {}, and {} of each group may be late",
                    io::counted(ranks - 1, "worker"), code.stragglers + code.reduction,
                    io::counted(ranks - 1, "subset"), code.stragglers));
  }
}

TrainerSettings settings_for(const TrainOptions& options, int64_t dim, const TrainingSet& set,
                             const distributed::World& world, const Strategy& strategy) {
  const int64_t rows = set.examples.features.size();
  const int64_t features = set.schema.feature_count();
  const double share = positive_share(set.examples);
  // A small file still gets some dozens of steps in an epoch.
  const int64_t batch_size = std::min(rows, options.batch_size.value_or(std::clamp<int64_t>(rows / 32, 1, 256)));
  return {
      .model = {.name = options.model,
                .dim = dim,
                .feature_count = features,
                .table_rows = set.schema.table_rows(),
                .initial_bias = std::log(share / (1 - share))},
      .optimizer = {.name = options.optimizer,
                    .learning_rate = options.learning_rate.value_or(default_learning_rate(options.optimizer, features)),
                    .batch_size = batch_size,
                    .aggregation_method = options.aggregation_method},
      .runtime = {.seed = options.seed, .threads = options.threads},
      .world = world,
      .strategy = strategy,
      .evaluates = world.rank() == 0 || !options.is_coded()};
}

/// A rate that is far too high often leaves the weights finite, and useless.
void warn_if_nothing_was_learned(const Scores& scores, double share) {
  const double constant_guess = -share * std::log(share) - (1 - share) * std::log(1 - share);
  if (scores.log_loss < 1.05 * constant_guess) return;
  print_progress(
      fmt::format("warning: the loss on the training rows, {:.4f}, is worse than a constant guess's {:.4f}; try a "
                  "lower --learning-rate",
                  scores.log_loss, constant_guess));
}

std::string result_line(std::string_view part, const Scores& scores) {
  return fmt::format("{}: {}, AUC {:.4f}, log loss {:.4f}\n", part, io::counted(scores.examples, "row"), scores.auc,
                     scores.log_loss);
}

/// Fills in the report as it goes, so that a failed run's tells how far it came. Every rank reads the same rows; rank 0
/// decides when to stop, and alone writes anything.
void run_training(const TrainOptions& options, const distributed::World& world, Report& report) {
  const bool writes = world.rank() == 0;
  detail::Peers& peers = *detail::WorldAccess::peers(world);
  const Strategy strategy = strategy_for(options, world);
  if (peers.is_star()) report.coding = code_for(options);
  for (const std::string& path : {options.out, options.graph, options.report}) {
    if (writes && !path.empty()) io::check_writable(path);
  }
  const int64_t dim = has_factors(options.model) ? options.dim.value_or(kDefaultDim) : 0;
  const TrainingSet set = read_training_set(options, 1 + dim);
  const Examples test = options.test.empty() ? Examples{} : read_test_set(options.test, options.label, set.schema);

  TrainerSettings settings = settings_for(options, dim, set, world, strategy);
  settings.rescue = [&, spec = settings.model](const Runtime& runtime) {
    report.steps = runtime.step_count();
    if (!writes || options.out.empty()) return;
    // It must not take the place of a finished one.
    const std::string path = std::filesystem::exists(options.out) ? options.out + ".unfinished" : options.out;
    save_model(path, runtime, spec, set.schema, options.label);
    print_progress(
        fmt::format("note: saved the unfinished model, as it was after step {}, to {}", runtime.step_count(), path));
  };
  print_progress(fmt::format("{} model of {}; {} at rate {:.3g} in batches of {}", options.model,
                             io::counted(1 + settings.model.table_rows * (1 + dim), "weight"), options.optimizer,
                             settings.optimizer.learning_rate, settings.optimizer.batch_size));
  print_ranks(options, world.size());
  // This takes no memory for its weights until its first step, when the trial's have been freed.
  Trainer trainer(settings);
  if (writes && !options.graph.empty()) write_picture(options.graph, trainer.step_graph());
  const int64_t epochs = options.epochs ? *options.epochs : choose_epochs(settings, set.examples);

  const std::vector<int32_t> rows = all_rows(set.examples.features);
  print_progress(fmt::format("training for {} on every row", io::counted(epochs, "epoch")));
  const distributed::Statistics before = world.statistics();
  peers.start_period();
  while (report.epochs < epochs) {
    const double loss = trainer.run_epoch(set.examples, rows);
    ++report.epochs;
    report.steps = trainer.runtime().step_count();
    report.period.ranks[0].examples = world.statistics().examples - before.examples;
    print_progress(fmt::format("  epoch {}: loss {:.4f}", report.epochs, loss));
  }

  if (!settings.evaluates) return;
  // Each weight counts in some training row, so this also keeps one that overflowed in the last step out of the file.
  report.train = trainer.evaluate(set.examples, rows);
  warn_if_nothing_was_learned(*report.train, positive_share(set.examples));
  if (!options.test.empty()) report.test = trainer.evaluate(test, all_rows(test.features));
  report.period = peers.period();
  if (!writes) return;
  for (const int rank : late_ranks(report.period))
    print_progress(fmt::format("note: rank {} was late in {} of {}", rank, report.period.late_steps[rank],
                               io::counted(report.period.steps, "step")));
  if (options.out.empty()) {
    print_progress("note: the model is not saved; use --out to keep it");
  } else {
    save_model(options.out, trainer.runtime(), settings.model, set.schema, options.label);
  }
  print_result(result_line("train", *report.train) + (report.test ? result_line("test", *report.test) : ""));
}

/// Tells the other ranks of this one's failure. Returns the first cause that any rank gave.
std::string share_failure(const distributed::World& world, const std::string& cause) {
  try {
    world.fail(cause);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

int train(const TrainOptions& options) {
  check_usage(options);
  // A reader of the progress that goes away must not cost the model or the report.
  std::signal(SIGPIPE, SIG_IGN);
  const auto start = std::chrono::steady_clock::now();
  const distributed::World world(options.world);
  mute_progress(world.rank() != 0);

  Report report;
  try {
    run_training(options, world, report);
  } catch (const NonFiniteError& error) {
    report.error = share_failure(world, fmt::format("training diverged: {}", error.what()));
  } catch (const distributed::LeftBehindError&) {
    // The run is over, and rank 0 has said how it went.
  } catch (const std::exception& error) {
    report.error = share_failure(world, cause_of(error));
  }
  if (report.coding) report.period = detail::WorldAccess::peers(world)->period();
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  try {
    if (world.rank() == 0 && !options.report.empty()) write_report(options.report, report);
  } catch (const Error& error) {
    const bool is_news = report.error && !report.error->ends_with(error.what());
    report.error =
        is_news ? fmt::format("{}; also {}", *report.error, error.what()) : share_failure(world, error.what());
  }
  // Before leaving: mpirun ends every rank as soon as one has failed and gone.
  if (report.error) print_progress("lacuna: " + *report.error);

  const detail::Peers::Parting parting = detail::WorldAccess::peers(world)->leave();
  if (!parting.failure) return 0;
  // The others speak only if rank 0 is the one that went silent.
  mute_progress(world.rank() == 0 ? report.error.has_value() : parting.rank_0_has_left);
  print_progress("lacuna: " + *parting.failure);
  return kExitFailure;
}

}  // namespace lacuna::cli
