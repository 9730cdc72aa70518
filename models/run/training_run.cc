#include "models/run/training_run.h"

#include <fmt/format.h>
#include <lacuna/io/picture.h>

#include <algorithm>

#include "distributed/groups/groups.h"
#include "distributed/world/job.h"
#include "io/checkpoint/folder.h"
#include "io/text/byte_layer.h"
#include "io/write_once.h"
#include "models/run/continuing.h"

namespace lacuna::models {

// A run that fails still wants the checkpoint that it has begun, if that needs no other rank.
TrainingRun::~TrainingRun() {
  try {
    if (writer_ && !cluster.is_sharded && cluster.member == nullptr) writer_->wait(runtime());
  } catch (const std::exception&) {
    // The run's own error says more.
  }
}

void TrainingRun::run() {
  if (cluster.leads() && !options.graph.empty())
    io::write_once(cluster.member, options.graph,
                   [&] { io::save_picture(source_.trainer().step_graph(), options.graph); });
  // A stream's rows may never come again, so its model is saved on every way out. Once the job has failed, that
  // works only if rank 0 can save alone.
  const auto must_save = [&] {
    return is_stream_ && has_learnt_ &&
           !((cluster.is_sharded || cluster.member != nullptr) && detail::has_failed(cluster.world));
  };
  try {
    learn();
  } catch (const Stopped& stopped) {
    stop(kStoppedBy + stopped.reason);
  } catch (const distributed::StragglerError&) {
    save_after_losses();
    request.has_just_come();
    record.can_go_on = cluster.member != nullptr && !cluster.is_sharded && !options.out.empty() && request.reason();
    throw;
  } catch (const distributed::LeftBehindError&) {
    throw;
  } catch (const NonFiniteError& error) {
    if (!must_save()) throw;
    // The weights may have been growing for some steps.
    const std::string cause = set_model_aside(error.what(), ".diverged");
    await_leader();
    throw NonFiniteError(cause);
  } catch (const io::DamagedDataError& error) {
    if (!must_save()) throw;
    const std::string cause =
        set_model_aside(fmt::format("{}, so rows that were learnt may be wrong", error.what()), ".damaged");
    await_leader();
    throw Error(cause);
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
  if (cluster.saves() && !options.out.empty()) writer_for(places.for_checkpoints());
  if (!source_.was_finished() || is_stream_) pause(false);
  if (places.for_checkpoints() != options.out && (options.checkpoint_every || options.checkpoint_seconds))
    messenger.note(fmt::format("{} keeps its model until this run ends; the checkpoints go to {}", options.out,
                               places.for_checkpoints()));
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
  if (writer_) writer_->pause(*this, has_stepped);
  // A stream answers a request itself, unless its ranks are groups, which have no pipes.
  const std::optional<StopSignals::Decision> decision =
      is_stream_ && cluster.member == nullptr ? std::nullopt
                                              : signals_.decide(runtime(), writer_ && writer_->is_writing());
  if (decision && decision->is_alone) {
    if (writer_) writer_->close(runtime());
    retire(with_progress(kStoppedBy + decision->reason));
  }
  if (decision) throw Stopped{decision->reason};
  // A worker cannot stop the run in good order.
  if (!cluster.evaluates()) request.rethrow_failure();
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
    save_finished();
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

io::SafetensorsContents TrainingRun::extras(io::Extent extent) {
  source_.tell_notes();
  saved_schema_ = source_.schema();
  io::SafetensorsContents contents =
      model_extras(source_.schema(), source_.catalog(), source_.recipe(), source_.position(), extent);
  add_plan(source_.plan(), options, source_.position(), contents);
  return contents;
}

bool TrainingRun::can_follow(const io::Archive& full_save) const {
  const ModelSpec saved = spec_of(full_save), &own = source_.recipe().model;
  return detail::DatasetAccess::data(saved_schema_) == detail::DatasetAccess::data(source_.schema()) &&
         saved.table_precision == own.table_precision && saved.scale == own.scale &&
         (!saved.network || saved.network->roles == own.network->roles);
}

io::ChainWriter& TrainingRun::writer_for(const std::string& path) {
  if (writer_ && writer_->path() == path) return *writer_;
  if (writer_) writer_->close(runtime());
  return writer_.emplace(
      path, io::ChainWriter::Options{options.checkpoint_every, options.checkpoint_seconds, options.deltas});
}

const std::string& TrainingRun::unfinished_path() const {
  return writer_ && writer_->has_begun_a_save() ? writer_->path() : places.for_stopping();
}

void TrainingRun::save_whole(const std::string& path) {
  if (writer_) writer_->close(runtime());
  io::save_variables(runtime(), path, extras(io::Extent::FULL), io::NonFinite::REFUSED);
}

void TrainingRun::save_finished() {
  const std::string& checkpoints = places.for_checkpoints();
  const bool has_checkpoint_beside = checkpoints != options.out && !source_.was_finished() &&
                                     (writer_.value().has_begun_a_save() || options.continue_);
  if (source_.was_finished()) {
    messenger.note(options.out + " is this run's finished model, and stays as it is");
  } else if (options.deltas) {
    writer_for(options.out).save(*this);
  } else {
    // A group's writer or another rank may still be at work.
    if (cluster.is_sharded || cluster.member != nullptr) writer_.value().wait(runtime());
    save_whole(options.out);
  }
  if (has_checkpoint_beside && cluster.leads()) io::remove_checkpoint(cluster.member, checkpoints);
  source_.remove_spare_files();
}

std::string TrainingRun::how_to_go_on(const std::string& path) const {
  return kToGoOn + (options.continue_ ? "run the same command again" : "add {.resume} " + path);
}

std::string TrainingRun::save_unfinished() {
  source_.tell_notes();
  if (options.out.empty()) return "there was no {.out} to save to";
  const std::string path = unfinished_path();
  // A first save that is also the last needs no chain.
  if (!source_.was_finished())
    options.deltas || options.continue_ || writer_.value().has_begun_a_save() ? writer_for(path).save(*this)
                                                                              : save_whole(path);
  return how_to_go_on(path);
}

std::string TrainingRun::set_model_aside(const std::string& cause, const char* suffix) try {
  source_.tell_notes();
  if (!writer_) return cause;
  writer_->wait(runtime());
  const std::optional<int64_t> saved = writer_->saved_step();
  const std::string checkpoint =
      saved ? fmt::format("; {} holds this run's step {}, so check it too", writer_->path(), *saved) : "";
  save_whole(options.out + suffix);
  return fmt::format("{}; the model of step {} is in {}{}{}", cause, steps(), options.out, suffix, checkpoint);
} catch (const Error& also) {
  return fmt::format("{}; also {}", cause, also.what());
}

void TrainingRun::save_after_losses() {
  if (cluster.is_sharded)
    return messenger.note("nothing more is saved, since sharded tables need every group; see {.checkpoint_seconds}");
  if (!writer_ || source_.was_finished()) return;
  if (detail::Store::Reader(detail::state_of(runtime()).store).is_stale()) return;
  const std::string path = unfinished_path();
  save_whole(path);
  messenger.note(fmt::format("stopped after step {}; {}", steps(), how_to_go_on(path)));
}

std::string TrainingRun::with_progress(const std::string& cause) const {
  const Position& position = source_.position();
  std::string text = fmt::format("{} after step {}", cause, steps());
  if (position.is_trial()) text += " of the trial";
  if (is_stream_) text += " and " + io::counted(position.rows_done, "row");
  return text;
}

void TrainingRun::await_leader() const {
  if (!cluster.leads()) cluster.world.barrier();
}

void TrainingRun::stop(const std::string& cause) {
  std::string text = with_progress(cause);
  try {
    if (cluster.saves()) text += "; " + save_unfinished();
  } catch (const distributed::LeftBehindError&) {
    throw;
  } catch (const Error& also) {
    text += fmt::format("; also {}", also.what());
  }
  await_leader();
  throw Error(text);
}

void RunContext::retire(const std::string& cause) const {
  Messenger{messenger.callbacks}.note(
      fmt::format("rank {} was {}; it exits when the job has ended", cluster.member->process(), cause));
  if (detail::groups::leave_group(cluster.world, cause)) cluster.world.fail(cause);
  throw distributed::LeftBehindError(cause);
}

}  // namespace lacuna::models
