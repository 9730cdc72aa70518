#include "models/run/training_run.h"

#include <fmt/format.h>
#include <lacuna/io/picture.h>

#include <algorithm>

#include "distributed/groups/groups.h"
#include "distributed/world/job.h"
#include "io/checkpoint/folder.h"
#include "io/text/byte_layer.h"
#include "io/write_once.h"

namespace lacuna::models {

void TrainingRun::run() {
  if (cluster.leads() && !options.graph.empty())
    io::write_once(cluster.member, options.graph,
                   [&] { io::save_picture(source_.trainer().step_graph(), options.graph); });
  // A stream's rows may never come again, so its model is saved on every way out.
  const auto must_save = [&] { return is_stream_ && has_learnt_; };
  try {
    learn();
  } catch (const StreamStopped& stopped) {
    stop("stopped by " + stopped.reason);
  } catch (const distributed::StragglerError&) {
    save_after_losses();
    throw;
  } catch (const NonFiniteError& error) {
    if (!must_save()) throw;
    // The weights may have been growing for some steps.
    throw NonFiniteError(set_model_aside(error.what(), ".diverged"));
  } catch (const io::DamagedDataError& error) {
    if (!must_save()) throw;
    throw Error(set_model_aside(fmt::format("{}, so rows that were learnt may be wrong", error.what()), ".damaged"));
  } catch (const std::exception& error) {
    if (!must_save()) throw;
    stop(cause_of(error) + "; stopped");
  } catch (...) {
    if (must_save()) save_unfinished();
    throw;
  }
  record.statistics = detail::gather_statistics(cluster.world);
  if (cluster.evaluates()) finish();
  request.rethrow_failure();
}

void TrainingRun::learn() {
  const Position& position = source_.position();
  pause(false);
  if (checkpoints_ != options.out && (options.checkpoint_every || options.checkpoint_seconds))
    messenger.note(
        fmt::format("{} keeps its model until this run ends; the checkpoints go to {}", options.out, checkpoints_));
  if (position.is_trial()) log.begin(true, steps());
  while (position.is_trial()) run_epoch();

  log.begin(false, steps());
  const distributed::Statistics before = cluster.world.statistics();
  detail::reset_statistics(cluster.world);
  if (!options.trace.empty())
    record.profile.emplace(source_.trainer().runtime(),
                           ProfileOptions{options.trace_steps.value_or(ProfileOptions().steps)});
  record.report.epochs = position.epochs_done;
  record.report.steps = steps();
  while (position.epochs_done < position.epochs) {
    run_epoch();
    record.report.epochs = position.epochs_done;
    record.statistics.ranks[0].examples = cluster.world.statistics().examples - before.examples;
  }
}

void TrainingRun::run_epoch() {
  constexpr int64_t kStepsInLogPoint = 100;
  Progress progress = source_.begin_epoch();
  messenger.progress(progress);
  LossTotal total;
  while (const std::optional<LossTotal> batch = source_.learn_batch()) {
    if (batch->rows > 0) {
      total = total + *batch;
      unlogged_ = unlogged_ + *batch;
      has_unsaved_steps_ = true;
      has_learnt_ = !progress.is_trial;
      if (has_learnt_) record.report.steps = steps();
      progress.rows_done += batch->rows;
      if (!is_stream_) progress.rows_done = std::min(progress.rows_done, progress.rows);
      progress.loss = total.mean();
      messenger.progress(progress);
    }
    if (!options.log_dir.empty() && (batch->rows == 0 || steps() % kStepsInLogPoint == 0)) log_loss();
    pause(batch->rows > 0);
  }
  log_loss();
  source_.end_epoch(total);
}

void TrainingRun::log_loss() {
  if (unlogged_.weight > 0)
    log.add(steps(), "",
            {{"loss", unlogged_.scores(source_.schema().task()).loss},
             {"learning_rate", schedule_of(source_.recipe().optimizer)(std::max<int64_t>(0, steps() - 1))}});
  unlogged_ = {};
}

void TrainingRun::pause(bool has_stepped) {
  // A stream answers a request itself.
  const bool must_stop = !is_stream_ && (request.has_just_come() || request.reason());
  enum Action { GO_ON, SAVE, STOP };
  const bool is_time = options.checkpoint_seconds && has_unsaved_steps_ &&
                       std::chrono::duration<double>(Clock::now() - saved_at_).count() >= *options.checkpoint_seconds;
  // A signal comes to each member of a group at another step, so the members cannot decide together.
  auto action = cluster.member != nullptr || !cluster.leads() ? GO_ON : must_stop ? STOP : is_time ? SAVE : GO_ON;
  // Sharded tables are saved by all the ranks, so all follow rank 0.
  if (cluster.is_sharded && cluster.member == nullptr)
    action = static_cast<Action>(static_cast<int>(cluster.world.broadcast(action)));

  const bool is_due = has_stepped && options.checkpoint_every && steps() % *options.checkpoint_every == 0;
  if (cluster.saves() && (is_due || action == SAVE)) save(checkpoints_, options.deltas);
  if (action == STOP && !cluster.leads()) {
    save_unfinished();
    // It throws, with the cause that rank 0 gives.
    cluster.world.barrier();
  }
  if (action == STOP || (must_stop && cluster.member != nullptr)) stop("stopped by " + request.reason().value());
  // Only a rank that leads can stop the run in good order.
  if (!cluster.leads()) request.rethrow_failure();
}

void TrainingRun::finish() {
  Report& report = record.report;
  for (const int rank : late_ranks(record.statistics))
    messenger.note(fmt::format("rank {} was late in {} of {}", rank, record.statistics.late_steps[rank],
                               io::counted(record.statistics.steps, "step")));
  if (record.profile && has_learnt_) record.timed_graph = source_.trainer().step_graph();
  source_.finish();
  if (options.out.empty()) {
    source_.tell_notes();
    messenger.note("the model is not saved; use {.out} to keep it");
  } else if (cluster.saves()) {
    const bool has_checkpoint_beside = saved_step_ && checkpoints_ != options.out;
    save(options.out, options.deltas);
    if (has_checkpoint_beside && cluster.leads()) io::remove_checkpoint(cluster.member, checkpoints_);
    source_.remove_spare_files();
  }
  request.rethrow_failure();
  report.test = source_.score_test_rows();
  if (report.test) record.curves.test = point_of(report.epochs, *report.test);

  // A ranking's training rows say little of its quality, because its own items are what it must not recommend.
  const bool is_ranking = source_.schema().task() == io::Task::RANKING;
  for (const auto& [part, scores] : {std::pair{"progressive", report.progressive},
                                     {"train", report.train},
                                     {"held out", is_ranking ? report.held_out : std::nullopt},
                                     {"validation", report.validation},
                                     {"test", report.test}}) {
    if (!scores) continue;
    record.results.emplace_back(part, *scores);
    // The held-out rows have been logged with the trial's model.
    if (part != std::string_view("held out")) log.add(steps(), fmt::format("final/{}/", part), scores->measures());
  }
}

void TrainingRun::save(const std::string& path, bool prefers_delta) {
  source_.tell_notes();
  // A delta has no schema.
  const bool has_same_schema =
      detail::DatasetAccess::data(saved_schema_) == detail::DatasetAccess::data(source_.schema());
  if (save_changes(path, source_.trainer().runtime(), source_.schema(), source_.catalog(), source_.recipe(),
                   source_.position(), prefers_delta && has_same_schema))
    messenger.note(fmt::format("{} is saved whole and its deltas go, so a server must load it again", path));
  places_.saved_at(path);
  saved_step_ = steps();
  has_unsaved_steps_ = false;
  saved_at_ = Clock::now();
  saved_schema_ = source_.schema();
}

std::string TrainingRun::save_unfinished() {
  source_.tell_notes();
  if (options.out.empty()) return "there was no {.out} to save to";
  save(places_.for_stopping(), options.deltas);
  return "to go on, add {.resume} " + places_.for_stopping();
}

std::string TrainingRun::set_model_aside(const std::string& cause, const char* suffix) try {
  source_.tell_notes();
  if (options.out.empty()) return cause;
  const std::string checkpoint =
      saved_step_ ? fmt::format("; {} holds this run's step {}, so check it too", options.out, *saved_step_) : "";
  save(options.out + suffix, false);
  return fmt::format("{}; the model of step {} is in {}{}{}", cause, steps(), options.out, suffix, checkpoint);
} catch (const Error& also) {
  return fmt::format("{}; also {}", cause, also.what());
}

void TrainingRun::save_after_losses() {
  if (cluster.is_sharded)
    return messenger.note("nothing more is saved, since sharded tables need every group; see {.checkpoint_every}");
  if (!cluster.leads()) return;
  if (detail::Store::Reader(detail::state_of(source_.trainer().runtime()).store).is_stale()) return;
  messenger.note(fmt::format("stopped after step {}; {}", steps(), save_unfinished()));
}

void TrainingRun::stop(const std::string& cause) {
  const Position& position = source_.position();
  std::string text = fmt::format("{} after step {}", cause, steps());
  if (position.is_trial()) text += " of the trial";
  if (is_stream_) text += " and " + io::counted(position.rows_done, "row");
  if (cluster.member != nullptr) retire(text);
  try {
    text += "; " + save_unfinished();
  } catch (const Error& also) {
    text += fmt::format("; also {}", also.what());
  }
  throw Error(text);
}

void RunContext::retire(const std::string& cause) const {
  Messenger{messenger.callbacks}.note(
      fmt::format("rank {} was {}; it exits when the job has ended", cluster.member->process(), cause));
  if (detail::groups::leave_group(cluster.world, cause)) cluster.world.fail(cause);
  throw distributed::LeftBehindError(cause);
}

}  // namespace lacuna::models
