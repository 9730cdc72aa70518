#include <fmt/format.h>

#include <chrono>

#include <lacuna/models/training.h>
#include <lacuna/models/training_world.h>
#include "distributed/groups/groups.h"
#include "distributed/transport/launcher.h"
#include "distributed/world/job.h"
#include "distributed/world/world_ranks.h"
#include "graph/runtime/state.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/shards.h"
#include "io/checkpoint/writer_lock.h"
#include "io/file.h"
#include "io/text/text.h"
#include "io/write_once.h"
#include "models/run/best_epoch.h"
#include "models/run/option_checks.h"
#include "models/run/run_ending.h"
#include "models/run/run_record.h"
#include "models/run/training_run.h"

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

void describe_ranks(const TrainOptions& options, const Cluster& cluster, const Runtime& runtime,
                    const Messenger& messenger) {
  const distributed::CodedOptions code = coded_options(options);
  const int ranks = cluster.world.size(), load = code.stragglers + code.reduction;
  const std::string shards = options.shard_tables && ranks > 1 ? "; " + describe_shards(runtime) : "";
  if (cluster.member != nullptr) {
    messenger.info(fmt::format("{} of at least {} ranks {} each batch, and {} of each group may be late or lost{}",
                               io::counted(ranks, "group"), load, ranks > 1 ? "share" : "computes", code.stragglers,
                               shards));
  } else if (!is_coded(options)) {
    if (ranks > 1) messenger.info(fmt::format("{} ranks share each batch{}", ranks, shards));
  } else if (ranks == 1) {
    messenger.note("there is only one process, so nothing is coded; start it with mpirun");
  } else {
    messenger.info(
        fmt::format("rank 0 coordinates {}; each computes {} of a batch's {}, and {} of each group may be late",
                    io::counted(ranks - 1, "worker"), load, io::counted(ranks - 1, "subset"), code.stragglers));
  }
}

void check_leader_outputs(const TrainOptions& options) {
  if (!options.out.empty() && !options.shard_tables) io::check_checkpoint_path(nullptr, options.out);
  for (const auto& [path, kind] : {std::pair{options.graph, io::Output::PICTURE},
                                   {options.curves, io::Output::PICTURE},
                                   {options.trace, io::Output::TRACE},
                                   {options.report, io::Output::REPORT}}) {
    if (!path.empty()) io::check_writable(path, kind);
  }
}

/// Collective. Checks the paths that all the ranks must see.
void check_shared_outputs(const TrainOptions& options, const distributed::World& world) {
  const std::string best = options.validation.empty() ? "" : best_epoch_path(options.out);
  const bool shares_best = !options.validation.empty() && world.size() > 1 && !has_coordinator(options);
  if (shares_best && best.empty())
    throw OptionError("on several ranks, {.validation} needs {.out}, beside which they keep the best epoch");
  if (!best.empty() && !shares_best && world.rank() == 0) io::check_checkpoint_path(nullptr, best);
  for (const std::string& path : {options.shard_tables ? options.out : "", shares_best ? best : ""}) {
    if (path.empty()) continue;
    const detail::WorldRanks ranks(detail::WorldAccess::state(world));
    io::check_checkpoint_path(&ranks, path);
  }
}

/// Sets `keyed` and `stream` to what the run will be. A run that is to continue gets checkpoints.
TrainOptions with_kind_of_run(TrainOptions options, const ModelArchive* resumed) {
  options.keyed |= options.stream;
  if (options.continue_ && !options.checkpoint_every && !options.checkpoint_seconds)
    options.checkpoint_seconds = io::kDefaultCheckpointSeconds;
  if (resumed == nullptr) return options;
  if (options.keyed && !resumed->schema.is_keyed())
    throw OptionError(options.resume + " was not trained with {.stream} or {.keyed}, so it cannot go on with either");
  options.keyed = resumed->schema.is_keyed();
  options.stream |= was_stream(resumed->newest()) && !options.epochs && options.validation.empty();
  return options;
}

/// Fills in the record as it goes, so that a failed run's report tells how far it came. If the ranks form groups, those
/// take their place in `world`. `opened` is null, or the model that `options.resume` names.
void run_training(const TrainOptions& options, const ModelFile* opened, distributed::World& world,
                  const Messenger& messenger, RunRecord& record) {
  check_shared_outputs(options, world);
  // The lock comes first where it can, so that no other run changes the model after this one has opened it.
  std::optional<io::WriterLock> lock;
  if (!is_grouped(options) && world.rank() == 0) lock.emplace(options.out, nullptr, io::WriterLock::For::A_RUN);
  // Once there are groups, a late member might find the files replaced by newer ones.
  std::unique_ptr<ModelArchive> resumed;
  if (!options.resume.empty())
    resumed =
        opened != nullptr ? std::make_unique<ModelArchive>(*opened) : std::make_unique<ModelArchive>(options.resume);
  const TrainOptions settled = with_kind_of_run(options, resumed.get());
  SavePlaces places(settled, resumed.get(), world);
  if (is_grouped(options)) {
    check_group_options(options, world.size());
    world = world.grouped(group_options(options));
  }
  const Cluster cluster(options, world);
  for (const std::string& path : {options.out, options.report, options.graph, options.curves, options.trace})
    io::expect_write(cluster.member, path);
  const bool leads = cluster.leads();
  if (leads && !lock) lock.emplace(options.out, cluster.member, io::WriterLock::For::A_RUN);
  if (leads) places.claim(cluster.member, messenger);
  if (detail::is_coded(world)) record.coding = coded_options(options);
  if (cluster.member != nullptr) record.groups = {world.size(), group_options(options)};
  if (leads) check_leader_outputs(options);
  if (resumed) require_recipe(*resumed);
  if (resumed && resumed->archive.has_field(io::kShardCountKey) && world.size() > 1 && !options.shard_tables)
    messenger.note(options.resume + " has sharded tables; without {.shard_tables}, every rank now holds them whole");
  const bool is_ranking = (resumed ? resumed->schema.task() : options.schema.task) == io::Task::RANKING;
  if (!is_ranking) refuse_ranking_options(options);
  check_stream_options(settled);

  const io::RowCache cache(options.cache);
  StopRequest request(messenger);
  EventLog log(options.log_dir, request.messenger());
  const RunContext context{settled, cluster, request, record, log, places};
  const std::unique_ptr<BatchSource> source = (settled.stream ? open_stream : open_epochs)(context, resumed.get());
  resumed.reset();
  context.messenger.info(source->trainer().describe(source->recipe()));
  describe_ranks(options, cluster, source->trainer().runtime(), context.messenger);
  TrainingRun(context, *source).run();
  record.report.model = source->recipe().model.name();
}

distributed::World join_job(const TrainOptions& options, const Messenger& messenger) {
  try {
    return training_world(options.world);
  } catch (const Error& error) {
    messenger.fail(error.what());
    if (detail::Launch().rank.value_or(0) == 0 && !options.report.empty())
      write_failure_report(options.report, error.what());
    throw RunError(error.what());
  }
}

Report train_from(const ModelFile* opened, const TrainOptions& options, const Callbacks& callbacks) {
  invalidate_report(options.report);
  check_options(options);
  const auto start = std::chrono::steady_clock::now();
  Messenger messenger{callbacks};
  const distributed::World processes = join_job(options, messenger);
  distributed::World world = processes;
  messenger.speaks = [&](bool must_be_sure) {
    return must_be_sure ? world.is_writer() : detail::groups::seems_writer(world);
  };
  RunRecord record;
  RunEnding ending(options, world, messenger, record);
  ending.attempt([&] { run_training(options, opened, world, messenger, record); });
  ending.gather();
  record.report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  ending.finish(processes);
  return record.report;
}

}  // namespace

distributed::World training_world(const distributed::WorldOptions& options) {
  return detail::Launch().tasks == 1 ? detail::lone_world() : distributed::World(options);
}

Report train(const TrainOptions& options, const Callbacks& callbacks) {
  return train_from(nullptr, options, callbacks);
}

Report resume_training(const ModelFile& model, TrainOptions options, const Callbacks& callbacks) {
  options.resume = model.path();
  return train_from(&model, options, callbacks);
}

}  // namespace lacuna::models
