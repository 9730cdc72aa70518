#include "models/run/run_ending.h"

#include <fmt/format.h>
#include <lacuna/io/picture.h>
#include <lacuna/io/trace.h>

#include "distributed/groups/groups.h"
#include "distributed/world/job.h"
#include "io/file.h"
#include "io/write_once.h"
#include "models/run/stop_request.h"

namespace lacuna::models {
namespace {

/// Tells the other ranks of this one's failure. Returns the first cause that any rank gave.
std::string fail_job(const distributed::World& world, const std::string& cause) {
  try {
    world.fail(cause);
  } catch (const Error& error) {
    return error.what();
  }
}

auto always(bool speaks) {
  return [speaks](bool /*must_be_sure*/) { return speaks; };
}

}  // namespace

void RunEnding::attempt(const std::function<void()>& work) {
  const auto fail = [this](const std::string& cause) {
    const bool is_news = record_.error && !record_.error->ends_with(cause);
    record_.error = is_news ? fmt::format("{}; also {}", *record_.error, cause) : fail_job(world_, cause);
  };
  try {
    work();
  } catch (const OptionError& error) {
    fail_job(world_, error.what());
    throw;
  } catch (const NonFiniteError& error) {
    fail(fmt::format("training diverged: {}", error.what()));
  } catch (const distributed::LeftBehindError&) {
    // The run goes on without this process, or is over. Another says how it went.
    is_left_behind_ = true;
  } catch (const std::exception& error) {
    fail(cause_of(error));
  }
}

void RunEnding::gather() {
  if (record_.coding) record_.statistics = detail::gather_statistics(world_);
  record_.report.ranks = record_.statistics.ranks;
  // The trace of a failed run has only the process that writes it.
  if (!record_.profile || record_.error) return;
  attempt([this] {
    for (const int rank : distributed::gather_profile(world_, *record_.profile))
      messenger_.note(fmt::format("rank {} did not answer, and is not in the trace", rank));
  });
}

void RunEnding::write(const std::string& path, const std::function<void()>& write_file) {
  if (!path.empty()) attempt([&] { io::write_once(detail::groups::member_of(world_), path, write_file); });
}

// The files are written for a failed run too, since that is when they are most wanted.
void RunEnding::conclude() {
  messenger_.speaks = always(true);
  if (record_.timed_graph)
    write(options_.graph,
          [this] { io::save_picture(*record_.timed_graph, options_.graph, {.profile = record_.profile}); });
  attempt([this] {
    for (const auto& [part, scores] : record_.results) messenger_.result(part, scores);
  });
  if (record_.profile) attempt([this] { messenger_.info(record_.profile->describe()); });
  if (record_.profile) write(options_.trace, [this] { io::save_trace(*record_.profile, options_.trace); });
  if (!record_.error || !record_.curves.trial.points().empty() || !record_.curves.final.points().empty()) {
    write(options_.curves, [this] {
      io::AtomicFile file(options_.curves, io::Output::PICTURE);
      file.write(to_svg(record_.curves));
      file.commit();
    });
  }
  write(options_.report, [this] {
    RunRecord reworded = record_;
    reworded.can_go_on |= record_.error && is_saved_stop(*record_.error);
    if (record_.error) reworded.error = messenger_.reworded(*record_.error);
    write_report(options_.report, reworded);
  });
  if (record_.error) messenger_.fail(*record_.error);
  has_told_failure_ = record_.error.has_value();
}

void RunEnding::conclude_in_group() {
  if (!record_.error && !is_left_behind_)
    attempt([this] { detail::groups::speak_last(world_, [this] { conclude(); }); });
  const std::optional<std::string> failure = detail::groups::leave_group(world_);
  if (failure && is_left_behind_ && !record_.error) record_.error = failure;
  const bool speaks = failure ? world_.is_writer() : detail::groups::seems_writer(world_);
  if (speaks && record_.error && !has_told_failure_) conclude();
  messenger_.speaks = always(speaks);
}

void RunEnding::finish(const distributed::World& processes) {
  // This comes before leaving, because mpirun ends every rank as soon as one has failed and gone.
  if (record_.groups) {
    conclude_in_group();
  } else if (world_.rank() == 0) {
    conclude();
  }
  const detail::JobEnd end = detail::leave_job(processes);
  if (!end.failure) return;
  // The other ranks speak only if rank 0 is the one that went silent.
  if (!record_.groups) messenger_.speaks = always(world_.rank() == 0 || !end.rank_0_has_left);
  if (!has_told_failure_) messenger_.fail(*end.failure);
  const std::string cause = record_.error.value_or(*end.failure);
  if (record_.can_go_on || is_saved_stop(cause)) throw StoppedError(cause);
  throw RunError(cause);
}

}  // namespace lacuna::models
