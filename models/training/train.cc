#include <fmt/format.h>
#include <lacuna/io/picture.h>
#include <lacuna/io/trace.h>

#include <chrono>
#include <exception>

#include <lacuna/models/training.h>
#include "distributed/transport/launcher.h"
#include "distributed/world/job.h"
#include "distributed/world/world_ranks.h"
#include "graph/runtime/state.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/shards.h"
#include "io/file.h"
#include "io/text/text.h"
#include "models/serving/model_size.h"
#include "models/training/option_checks.h"
#include "models/training/run_record.h"
#include "models/training/stream_run.h"
#include "models/training/training_run.h"

namespace lacuna::models {
namespace {

std::string describe_shards(const Runtime& runtime) {
  std::vector<std::string> names;
  for (const detail::VariableInfo& variable : detail::Store::Updater(detail::state_of(runtime).store).place_all()) {
    if (variable.shard.is_part() && variable.role != detail::Role::OPTIMIZER_STATE) names.push_back(variable.name);
  }
  return names.empty() ? "no table takes 1 MiB, so none is sharded"
                       : "they divide the rows of " + io::quote_list(names);
}

void describe_ranks(const TrainOptions& options, int ranks, const Runtime& runtime, const Messenger& messenger) {
  const distributed::CodedOptions code = coded_options(options);
  if (!is_coded(options)) {
    if (ranks > 1)
      messenger.info(fmt::format("{} ranks share each batch{}", ranks,
                                 options.shard_tables ? "; " + describe_shards(runtime) : ""));
  } else if (ranks == 1) {
    messenger.note("one process has no workers, so nothing is coded; start it with mpirun");
  } else {
    messenger.info(
        fmt::format("rank 0 coordinates {}; each computes {} of a batch's {}, and {} of each group may be late",
                    io::counted(ranks - 1, "worker"), code.stragglers + code.reduction,
                    io::counted(ranks - 1, "subset"), code.stragglers));
  }
}

void check_outputs(const TrainOptions& options, const Cluster& cluster) {
  if (!options.out.empty() && cluster.saves()) {
    const detail::WorldRanks ranks(detail::WorldAccess::state(cluster.world));
    io::check_checkpoint_path(cluster.is_sharded ? &ranks : nullptr, options.out);
  }
  for (const std::string& path : {options.graph, options.curves, options.trace, options.report}) {
    if (cluster.leads() && !path.empty()) io::check_writable(path);
  }
}

/// Fills in the record as it goes, so that a failed run's report tells how far it came.
void run_training(const TrainOptions& options, const distributed::World& world, const Messenger& messenger,
                  RunRecord& record) {
  const Cluster cluster(options, world);
  const bool leads = cluster.leads();
  if (detail::is_coded(world)) record.coding = coded_options(options);
  check_outputs(options, cluster);
  auto resumed = options.resume.empty() ? nullptr : std::make_unique<ModelArchive>(options.resume);
  if (resumed) require_recipe(*resumed);
  if (resumed && resumed->archive.has_field(io::kShardCountKey) && world.size() > 1 && !options.shard_tables)
    messenger.note(options.resume + " has sharded tables; without {.shard_tables}, every rank now holds them whole");
  const bool is_ranking = (resumed ? resumed->schema.task() : options.schema.task) == io::Task::RANKING;
  if (!is_ranking) refuse_ranking_options(options);
  const bool is_stream = resumed ? resumed->schema.is_keyed() : options.stream;
  if (options.stream && !is_stream)
    throw OptionError(options.resume + " was not trained with {.stream}, so it cannot go on with a stream");
  check_stream_options(options, is_stream, world.size());
  if (is_stream) return train_on_stream(options, std::move(resumed), cluster, messenger, record);
  const auto read = is_ranking ? read_interactions : read_labelled_rows;
  const std::unique_ptr<Examples> examples = read(options, resumed.get(), cluster, messenger);

  TrainingRun training(options, *examples, cluster, resumed.get(), messenger, record);
  resumed.reset();
  const Recipe& recipe = training.recipe();
  messenger.info(fmt::format("{} model of {}; {} at rate {:.3g} in batches of {}", recipe.model.name(),
                             io::counted(count_weights(recipe.model, examples->schema()), "weight"),
                             recipe.optimizer.name(), recipe.optimizer.learning_rate, recipe.optimizer.batch_size));
  describe_ranks(options, world.size(), training.trainer().runtime(), messenger);
  if (leads && !options.graph.empty()) io::save_picture(training.trainer().step_graph(), options.graph);
  training.run();
  record.statistics = detail::gather_statistics(world);
  if (!cluster.evaluates()) return;

  for (const int rank : late_ranks(record.statistics))
    messenger.note(fmt::format("rank {} was late in {} of {}", rank, record.statistics.late_steps[rank],
                               io::counted(record.statistics.steps, "step")));
  record.report.train = training.score(Examples::Part::TRAINING);
  messenger.warn(examples->doubt(Examples::Part::TRAINING, *record.report.train));
  if (options.out.empty()) {
    messenger.note("the model is not saved; use {.out} to keep it");
  } else if (cluster.saves()) {
    training.save(options.out);
  }
  if (!options.test.empty()) {
    record.report.test = training.score(Examples::Part::TEST);
    record.curves.test = point_of(record.report.epochs, *record.report.test);
  }
  if (leads && !options.graph.empty() && record.profile && !record.curves.final.points().empty())
    io::save_picture(training.trainer().step_graph(), options.graph, {.profile = record.profile});
  messenger.result("train", *record.report.train);
  // A ranking's training rows say little of its quality, because its own items are what it must not recommend.
  if (is_ranking && record.report.held_out) messenger.result("held out", *record.report.held_out);
  if (record.report.test) messenger.result("test", *record.report.test);
}

/// They are written for a failed run too, since that is when they are most wanted. Its trace has rank 0 alone.
void write_trace_and_curves(const TrainOptions& options, const distributed::World& world, const Messenger& messenger,
                            RunRecord& record) {
  if (record.profile && !record.error) {
    for (const int rank : distributed::gather_profile(world, *record.profile))
      messenger.note(fmt::format("rank {} did not answer, and is not in the trace", rank));
  }
  if (world.rank() != 0) return;
  if (record.profile) io::save_trace(*record.profile, options.trace);
  if (options.curves.empty() ||
      (record.error && record.curves.trial.points().empty() && record.curves.final.points().empty()))
    return;
  io::AtomicFile file(options.curves);
  file.write(to_svg(record.curves));
  file.commit();
}

/// Tells the other ranks of this one's failure. Returns the first cause that any rank gave.
std::string fail_job(const distributed::World& world, const std::string& cause) {
  try {
    world.fail(cause);
  } catch (const Error& error) {
    return error.what();
  }
}

distributed::World join_job(const TrainOptions& options, const Messenger& messenger) {
  const detail::Launch launch;
  // A task can start MPI only once, so a job of one rank leaves that to the next command of its script.
  if (launch.tasks == 1) return detail::lone_world();
  try {
    return distributed::World(options.world);
  } catch (const Error& error) {
    messenger.fail(error.what());
    if (launch.rank.value_or(0) == 0 && !options.report.empty()) write_failure_report(options.report, error.what());
    throw RunError(error.what());
  }
}

void write_outputs(const TrainOptions& options, const distributed::World& world, const Messenger& messenger,
                   RunRecord& record) {
  const auto attempt = [&](const auto& write) {
    try {
      write();
    } catch (const Error& error) {
      const bool is_news = record.error && !record.error->ends_with(error.what());
      record.error = is_news ? fmt::format("{}; also {}", *record.error, error.what()) : fail_job(world, error.what());
    }
  };
  attempt([&] { write_trace_and_curves(options, world, messenger, record); });
  if (world.rank() != 0 || options.report.empty()) return;
  attempt([&] {
    RunRecord reworded = record;
    if (record.error) reworded.error = messenger.reworded(*record.error);
    write_report(options.report, reworded);
  });
}

}  // namespace

Report train(const TrainOptions& options, const Callbacks& callbacks) {
  invalidate_report(options.report);
  check_options(options);
  const auto start = std::chrono::steady_clock::now();
  Messenger messenger{callbacks};
  const distributed::World world = join_job(options, messenger);
  messenger.speaks = world.rank() == 0;

  RunRecord record;
  try {
    run_training(options, world, messenger, record);
  } catch (const OptionError& error) {
    fail_job(world, error.what());
    throw;
  } catch (const NonFiniteError& error) {
    record.error = fail_job(world, fmt::format("training diverged: {}", error.what()));
  } catch (const distributed::LeftBehindError&) {
    // The run is over, and rank 0 has said how it went.
  } catch (const std::exception& error) {
    record.error = fail_job(world, cause_of(error));
  }
  if (record.coding) record.statistics = detail::gather_statistics(world);
  record.report.ranks = record.statistics.ranks;
  record.report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  write_outputs(options, world, messenger, record);
  // Before leaving, because mpirun ends every rank as soon as one has failed and gone.
  if (record.error) messenger.fail(*record.error);

  const detail::JobEnd end = detail::leave_job(world);
  if (!end.failure) return record.report;
  // The other ranks speak only if rank 0 is the one that went silent.
  messenger.speaks = world.rank() == 0 ? !record.error : !end.rank_0_has_left;
  messenger.fail(*end.failure);
  throw RunError(record.error.value_or(*end.failure));
}

}  // namespace lacuna::models
