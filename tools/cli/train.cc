#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/io/picture.h>
#include <lacuna/io/trace.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <exception>

#include "distributed/transport/launcher.h"
#include "distributed/world/peers.h"
#include "io/features/reading.h"
#include "io/file.h"
#include "io/text/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/course.h"
#include "tools/cli/report.h"
#include "tools/cli/usage.h"

namespace lacuna::cli {
namespace {

Strategy strategy_for(const TrainOptions& options, const distributed::World& world) {
  return options.is_coded() ? distributed::coded(world, options.coded_options())
                            : distributed::allreduce(world, options.allreduce_options());
}

void print_ranks(const TrainOptions& options, int ranks) {
  const distributed::CodedOptions code = options.coded_options();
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

/// A rate that is far too high often leaves the weights finite, and useless.
void warn_if_nothing_was_learned(const Scores& scores, double constant_guess) {
  if (!(scores.loss > 1.05 * constant_guess)) return;
  print_progress(
      fmt::format("warning: the loss on the training rows, {:.4f}, is worse than a constant guess's {:.4f}; try a "
                  "lower --learning-rate",
                  scores.loss, constant_guess));
}

std::string result_line(std::string_view part, const Scores& scores) {
  return fmt::format("{}: {}, {}\n", part, io::counted(scores.examples, "row"), scores.describe());
}

io::Dataset read_training_rows(const TrainOptions& options, const ModelFile* resumed) try {
  io::SchemaOptions schema = options.schema;
  schema.threads = options.threads;
  io::Dataset data = resumed != nullptr
                         ? io::Dataset(options.data, resumed->schema, {.extend = true, .threads = options.threads})
                         : io::Dataset(options.data, schema);
  print_notes(data.notes());
  write_progress(fmt::format("{}: {}\n{}", fmt::join(options.data, ", "), io::counted(data.size(), "row"),
                             data.schema().describe()));
  if (data.schema().table_rows() == 0) throw Error("there is no value to learn from; is --min-count too high?");
  return data;
} catch (const io::MissingLabelError& error) {
  throw UsageError(error.what());
}

/// Fills in the report as it goes, so that a failed run's tells how far it came. Every rank reads the same rows; rank 0
/// alone evaluates and writes.
void run_training(const TrainOptions& options, const distributed::World& world, Report& report) {
  const bool leads = world.rank() == 0;
  detail::Peers& peers = *detail::WorldAccess::peers(world);
  const Cluster cluster{world, strategy_for(options, world), options.is_coded(), options.threads};
  if (peers.is_star()) report.coding = options.coded_options();
  for (const std::string& path : {options.out, options.graph, options.curves, options.trace, options.report}) {
    if (leads && !path.empty()) io::check_writable(path);
  }
  auto resumed = options.resume.empty() ? nullptr : std::make_unique<const ModelFile>(options.resume);
  const io::Dataset data = read_training_rows(options, resumed.get());
  std::optional<io::Dataset> test;
  if (leads && !options.test.empty())
    print_notes(test.emplace(options.test, data.schema(), io::ReadOptions{.threads = options.threads}).notes());

  Course course(options, data, cluster, resumed.get(), report);
  resumed.reset();
  const Recipe& recipe = course.recipe();
  print_progress(fmt::format(
      "{} model of {}; {} at rate {:.3g} in batches of {}", recipe.model.name,
      io::counted(count_weights(recipe.model, data.schema().table_rows(), data.schema().ids_per_example()), "weight"),
      recipe.optimizer.name, recipe.optimizer.learning_rate, recipe.optimizer.batch_size));
  print_ranks(options, world.size());
  if (leads && !options.graph.empty()) io::save_picture(course.trainer().step_graph(), options.graph);
  course.run();
  report.period = peers.period();
  if (!leads) return;

  for (const int rank : late_ranks(report.period))
    print_progress(fmt::format("note: rank {} was late in {} of {}", rank, report.period.late_steps[rank],
                               io::counted(report.period.steps, "step")));
  report.train = course.trainer().evaluate(data);
  warn_if_nothing_was_learned(*report.train, course.labels().constant_loss);
  if (options.out.empty()) {
    print_progress("note: the model is not saved; use --out to keep it");
  } else {
    course.save(options.out);
  }
  if (test) {
    report.test = course.trainer().evaluate(*test);
    report.curves.test = {static_cast<double>(report.epochs), report.test->loss};
  }
  if (!options.graph.empty() && report.profile && !report.curves.final.points().empty())
    io::save_picture(course.trainer().step_graph(), options.graph, {.profile = report.profile});
  print_result(result_line("train", *report.train) + (report.test ? result_line("test", *report.test) : ""));
}

/// A failed run's too, since that is when they are most wanted. Its trace has rank 0 alone.
void write_trace_and_curves(const TrainOptions& options, const distributed::World& world, Report& report) {
  if (report.profile && !report.error) {
    for (const int rank : distributed::gather_profile(world, *report.profile))
      print_progress(fmt::format("note: rank {} did not answer, and is not in the trace", rank));
  }
  if (world.rank() != 0) return;
  if (report.profile) io::save_trace(*report.profile, options.trace);
  if (options.curves.empty() ||
      (report.error && report.curves.trial.points().empty() && report.curves.final.points().empty()))
    return;
  io::AtomicFile file(options.curves);
  file.write(to_svg(report.curves));
  file.commit();
}

/// Tells the other ranks of this one's failure. Returns the first cause that any rank gave.
std::string share_failure(const distributed::World& world, const std::string& cause) {
  try {
    world.fail(cause);
  } catch (const Error& error) {
    return error.what();
  }
}

distributed::World join_job(const TrainOptions& options) {
  const detail::Launch launch;
  // A task can start MPI only once, so a job of one rank leaves that to the next command of its script.
  if (launch.tasks == 1) return detail::WorldAccess::make(nullptr, {});
  try {
    return distributed::World(options.world);
  } catch (const Error& error) {
    if (launch.rank.value_or(0) == 0 && !options.report.empty()) write_report(options.report, {.error = error.what()});
    throw;
  }
}

}  // namespace

int train(const TrainOptions& options) {
  check_usage(options);
  // A reader of the progress that goes away must not cost the model or the report.
  std::signal(SIGPIPE, SIG_IGN);
  const auto start = std::chrono::steady_clock::now();
  const distributed::World world = join_job(options);
  mute_progress(world.rank() != 0);

  Report report;
  try {
    run_training(options, world, report);
  } catch (const UsageError& error) {
    share_failure(world, error.what());
    throw;
  } catch (const NonFiniteError& error) {
    report.error = share_failure(world, fmt::format("training diverged: {}", error.what()));
  } catch (const distributed::LeftBehindError&) {
    // The run is over, and rank 0 has said how it went.
  } catch (const std::exception& error) {
    report.error = share_failure(world, cause_of(error));
  }
  if (report.coding) report.period = detail::WorldAccess::peers(world)->period();
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  const auto attempt = [&](const auto& write) {
    try {
      write();
    } catch (const Error& error) {
      const bool is_news = report.error && !report.error->ends_with(error.what());
      report.error =
          is_news ? fmt::format("{}; also {}", *report.error, error.what()) : share_failure(world, error.what());
    }
  };
  attempt([&] { write_trace_and_curves(options, world, report); });
  if (world.rank() == 0 && !options.report.empty()) attempt([&] { write_report(options.report, report); });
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
