#include "models/run/training_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "distributed/groups/groups.h"
#include "distributed/transport/digest.h"
#include "distributed/world/job.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/variables.h"
#include "io/text/text.h"
#include "models/serve/scoring.h"
#include "models/tabular/carry_over.h"

namespace lacuna::models {
namespace {

constexpr int64_t kEpochsWithoutTrial = 10;
constexpr int64_t kMostTrialEpochs = 100;
constexpr double kLeastGain = 5e-4;

/// An epoch's mean loss, in the unit of the scores.
std::string describe_loss(io::Task task, double loss) {
  return Scores{.task = task, .loss = task == io::Task::REGRESSION ? std::sqrt(loss) : loss}.describe();
}

}  // namespace

TrainingRun::TrainingRun(const TrainOptions& options, Examples& examples, const Cluster& cluster, ModelArchive* resumed,
                         SavePlaces& places, const Messenger& messenger, RunRecord& record)
    : options_(options),
      examples_(examples),
      cluster_(cluster),
      messenger_(messenger),
      record_(record),
      places_(places),
      position_{.rows = examples.fingerprint()} {
  if (resumed != nullptr) {
    resume(*resumed);
  } else {
    recipe_ = examples.new_recipe(options);
    if (!options.epochs) examples.prepare_hold_out();
    const bool is_too_small = !options.epochs && !examples.can_hold_out(hold_out());
    if (is_too_small)
      messenger_.info(fmt::format("too few rows to hold some out, so training takes {} epochs", kEpochsWithoutTrial));
    start_afresh(options.epochs.value_or(is_too_small ? kEpochsWithoutTrial : 0));
  }
  // Ranks that feed only their own shares would not notice that they had other batches.
  const uint64_t batches =
      detail::digest(fmt::format("{} {} {} {} {}", position_.rows, recipe_.seed, recipe_.optimizer.batch_size,
                                 position_.epochs_done, position_.batches_done));
  if (const auto own = static_cast<double>(batches >> 11); cluster.world.broadcast(own) != own)
    throw Error("this rank has other rows than rank 0, or another seed, batch size or checkpoint");
}

void TrainingRun::resume(ModelArchive& file) {
  const uint64_t rows = position_.rows;
  read_recipe(file, recipe_, position_);
  const bool has_new_rows = rows != position_.rows;
  if (has_new_rows) {
    if (position_.is_trial() || position_.epochs_done < position_.epochs)
      messenger_.warn(fmt::format("{} had not finished, and these are not its rows, so that run cannot be taken up",
                                  options_.resume));
    // A trial would need the saved weights twice over, so the new rows get as many epochs as the old ones.
    position_ = {.rows = rows,
                 .epochs = position_.is_trial() ? std::max<int64_t>(1, position_.best_epoch) : position_.epochs};
    messenger_.info(fmt::format("going on from {} with other rows, which add {} to its table", options_.resume,
                                io::counted(examples_.schema().table_rows() - file.schema.table_rows(), "row")));
  }
  revise_recipe(options_, examples_.schema(), examples_.size(), position_, recipe_);
  if (has_new_rows) {
    recipe_.known_values.clear();
    for (const io::ColumnFeature& column : detail::DatasetAccess::data(file.schema)->columns)
      recipe_.known_values.push_back(column.size());
    examples_.take_as_new_rows(recipe_, file.archive.count_field(io::kStepKey));
  }
  if (position_.is_trial() && options_.epochs) return start_afresh(*options_.epochs);
  position_.epochs = options_.epochs.value_or(position_.epochs);
  if (!position_.is_trial() && position_.epochs < position_.epochs_done + (position_.batches_done > 0 ? 1 : 0)) {
    throw OptionError(
        fmt::format("{} is past epoch {} already; on the same rows, {{.epochs}} counts from the first run's start",
                    options_.resume, position_.epochs));
  }
  if (!position_.is_trial() && position_.epochs == position_.epochs_done) {
    messenger_.note(fmt::format("{} has had its {} on these rows; for more, give a larger {{.epochs}}", options_.resume,
                                io::counted(position_.epochs, "epoch")));
  }
  if (position_.is_trial()) examples_.prepare_hold_out();
  new_trainer();
  load(file);
  if (has_new_rows) examples_.adapt(*trainer_, recipe_, file.schema);
}

void TrainingRun::load(const ModelArchive& file) {
  const io::Schema& schema = examples_.schema();
  if (schema.classes().size() == file.schema.classes().size()) return file.load(trainer_->runtime(), schema, {});
  auto narrow = std::make_shared<detail::SchemaData>(*detail::DatasetAccess::data(schema));
  narrow->classes.all = file.schema.classes();
  const io::Schema old_classes = detail::DatasetAccess::schema(std::move(narrow));
  const Objective objective(recipe_, old_classes);
  // This adds the optimizer's state to the graph.
  static_cast<void>(objective.update(recipe_));
  Runtime saved(objective.model.graph, {.seed = recipe_.seed, .threads = cluster_.threads});
  file.load(saved, old_classes, {});
  copy_into_more_classes(saved, *trainer_);
}

void TrainingRun::start_afresh(int64_t epochs) {
  position_ = {.rows = position_.rows, .epochs = epochs};
  new_trainer();
}

void TrainingRun::new_trainer() {
  trainer_.emplace(recipe_, examples_.schema(), cluster_);
  examples_.begin(position_.is_trial() ? std::optional(hold_out()) : std::nullopt);
}

Scores TrainingRun::score(Examples::Part part) try {
  return kept_call(detail::state_of(trainer_->runtime()).replica, detail::KeptCall::Kind::COLLECTIVE,
                   detail::digest("score", static_cast<uint64_t>(part)),
                   [&] { return examples_.score(part, *trainer_); });
} catch (const NonFiniteError& error) {
  throw NonFiniteError(
      fmt::format("after step {}: {}; lower the learning rate", trainer_->runtime().step_count(), error.what()));
}

void TrainingRun::run() {
  stop_if_asked();
  if (places_.for_checkpoints() != options_.out)
    messenger_.note(fmt::format("{} keeps its model until this run ends; the checkpoints go to {}", options_.out,
                                places_.for_checkpoints()));
  record_.curves.task = examples_.schema().task();
  if (position_.is_trial()) {
    run_trial();
    if (const std::optional<Scores>& best = record_.report.held_out)
      messenger_.warn(examples_.doubt(Examples::Part::HELD_OUT, *best));
    start_afresh(std::max<int64_t>(1, position_.best_epoch));
  }
  if (position_.epochs_done < position_.epochs)
    messenger_.info(fmt::format("training for {} on every row", io::counted(position_.epochs, "epoch")));
  const distributed::Statistics before = cluster_.world.statistics();
  detail::reset_statistics(cluster_.world);
  if (!options_.trace.empty())
    record_.profile.emplace(trainer_->runtime(), ProfileOptions{options_.trace_steps.value_or(ProfileOptions().steps)});
  record_.report.epochs = position_.epochs_done;
  record_.report.steps = trainer_->runtime().step_count();
  while (position_.epochs_done < position_.epochs) {
    const std::string title = fmt::format("epoch {}", position_.epochs_done + 1);
    const double loss = run_epoch();
    record_.report.epochs = position_.epochs_done;
    record_.statistics.ranks[0].examples = cluster_.world.statistics().examples - before.examples;
    messenger_.info(fmt::format("  {}: {}", title, describe_loss(examples_.schema().task(), loss)));
  }
}

void TrainingRun::run_trial() {
  messenger_.info(fmt::format("holding out one row in {} to choose the number of epochs", hold_out().one_in));
  while (position_.epochs_done < std::min(kMostTrialEpochs, position_.best_epoch + examples_.patience())) {
    const std::string title = fmt::format("trial epoch {}", position_.epochs_done + 1);
    const double loss = run_epoch();
    const Scores held_out = cluster_.evaluates() ? score(Examples::Part::HELD_OUT) : Scores();
    const double held_out_loss = cluster_.world.broadcast(examples_.trial_loss(held_out));
    messenger_.info(fmt::format("  {}: {}; held-out {}", title, describe_loss(examples_.schema().task(), loss),
                                held_out.describe()));
    record_.curves.held_out.push_back(point_of(position_.epochs_done, held_out));
    if (!(held_out_loss < position_.best_loss * (1 - kLeastGain))) continue;
    if (cluster_.evaluates()) record_.report.held_out = held_out;
    position_.best_loss = held_out_loss;
    position_.best_epoch = position_.epochs_done;
  }
}

double TrainingRun::run_epoch() try {
  io::EpochOptions order{
      .batch_size = recipe_.optimizer.batch_size, .seed = recipe_.seed, .epoch = position_.epochs_done};
  if (position_.is_trial()) order.keep = [this](int64_t row) { return examples_.is_trained_on(row); };
  const int64_t all_rows = examples_.size() - (position_.is_trial() ? examples_.size() / hold_out().one_in : 0);
  const int64_t batches = (all_rows + order.batch_size - 1) / order.batch_size;
  Curve& curve = position_.is_trial() ? record_.curves.trial : record_.curves.final;
  order.first_batch = position_.batches_done;
  const int64_t skipped = std::min(all_rows, order.first_batch * order.batch_size);
  Progress progress{position_.is_trial(), position_.epochs_done + 1, skipped, all_rows};
  messenger_.progress(progress);
  io::Epoch epoch(examples_.size(), order);
  double total = 0;
  int64_t rows = 0;
  while (epoch.next()) {
    const double loss = trainer_->step(examples_.feeds(trainer_->objective(), recipe_, epoch.rows()));
    total += loss * static_cast<double>(epoch.rows().size());
    const double part_done = static_cast<double>(position_.batches_done) / static_cast<double>(batches);
    curve.add({static_cast<double>(position_.epochs_done) + part_done, loss});
    rows += std::ssize(epoch.rows());
    ++position_.batches_done;
    progress.rows_done = std::min(all_rows, skipped + rows);
    progress.loss = total / static_cast<double>(rows);
    messenger_.progress(progress);
    after_step();
  }
  ++position_.epochs_done;
  position_.batches_done = 0;
  return total / static_cast<double>(std::max<int64_t>(1, rows));
} catch (const distributed::StragglerError&) {
  save_after_losses();
  throw;
}

void TrainingRun::save_after_losses() {
  if (cluster_.is_sharded)
    return messenger_.note("nothing more is saved, since sharded tables need every group; see {.checkpoint_every}");
  if (!cluster_.leads()) return;
  if (detail::Store::Reader(detail::state_of(trainer_->runtime()).store).is_stale()) return;
  messenger_.note(fmt::format("stopped after step {}; {}", trainer_->runtime().step_count(), save_unfinished()));
}

void TrainingRun::after_step() {
  const int64_t steps = trainer_->runtime().step_count();
  if (!position_.is_trial()) record_.report.steps = steps;
  if (cluster_.saves() && options_.checkpoint_every && steps % *options_.checkpoint_every == 0) {
    save(places_.for_checkpoints());
    has_checkpoint_ = true;
  }
  stop_if_asked();
}

void TrainingRun::stop_if_asked() {
  const std::optional<std::string> reason = messenger_.stop_reason();
  const auto cause = [&] {
    return fmt::format("stopped by {} after step {}{}", *reason, trainer_->runtime().step_count(),
                       position_.is_trial() ? " of the trial" : "");
  };
  // A signal comes to each member at another step, so the members cannot decide together.
  if (cluster_.member != nullptr) return reason ? retire(cause()) : void();
  // Sharded tables are saved by all the ranks, so all must know when rank 0 stops.
  const bool stops = cluster_.is_sharded ? cluster_.world.broadcast(reason ? 1 : 0) != 0 : reason && cluster_.leads();
  if (!stops) return;
  if (!cluster_.leads()) {
    save_unfinished();
    // It throws, with the cause that rank 0 gives.
    return cluster_.world.barrier();
  }
  throw Error(fmt::format("{}; {}", cause(), save_unfinished()));
}

void TrainingRun::retire(const std::string& cause) {
  Messenger{messenger_.callbacks}.note(
      fmt::format("rank {} was {}; it exits when the job has ended", cluster_.member->process(), cause));
  if (detail::groups::leave_group(cluster_.world, cause)) cluster_.world.fail(cause);
  throw distributed::LeftBehindError(cause);
}

std::string TrainingRun::save_unfinished() {
  if (options_.out.empty()) return "there was no {.out} to save to";
  save(places_.for_stopping());
  return "to go on, add {.resume} " + places_.for_stopping();
}

void TrainingRun::save_finished() {
  save(options_.out);
  if (has_checkpoint_ && places_.for_checkpoints() != options_.out && cluster_.leads())
    io::remove_checkpoint(cluster_.member, places_.for_checkpoints());
}

void TrainingRun::save(const std::string& path) {
  save_model(path, trainer_->runtime(), examples_.schema(), examples_.catalog(), recipe_, position_);
  places_.saved_at(path);
}

}  // namespace lacuna::models
