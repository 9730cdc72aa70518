#include "distributed/groups/leaving.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

namespace lacuna::detail::groups {
namespace {

class Departure {
 public:
  Departure(Post& post, Quorum& quorum) : post_(post), quorum_(quorum) {}

  void run(const std::optional<std::string>& reason) {
    Stage& stage = post_.status.stage;
    stage = reason || stage == Stage::RETIRED ? Stage::RETIRED : Stage::FINISHED;
    post_.status.helper = kNobody;
    for (const int process : remaining()) post_.send(process, PacketKind::REPLY);
    if (!post_.wait([this] { return end_what_can_end(); }, [this] { return awaited(); })) time_out();
    for (int group = 0; group < membership_.groups(); ++group) {
      if (has_finisher(group)) continue;
      liveness_.fail_for_losses(reason.value_or(fmt::format("all of {} stopped early", membership_.describe(group))));
    }
  }

 private:
  std::vector<int> remaining() const {
    std::vector<int> processes;
    for (int process = 0; process < membership_.processes(); ++process) {
      if (process != membership_.own_process() && !liveness_.has_given_up_on(process) && !post_.has_ended(process))
        processes.push_back(process);
    }
    return processes;
  }

  /// A process that retired may have to wait for the rest of a long job.
  std::vector<int> awaited() {
    std::vector<int> processes = remaining();
    if (has_finished(membership_.own_process()) || !quorum_.is_anyone_at_work()) return processes;
    for (const int process : processes) post_.ask(process, post_.grace());
    return {};
  }

  bool is_behind(int process) const {
    for (int other = 0; other < membership_.processes(); ++other) {
      if (post_.status_of(other).position > post_.status_of(process).position) return true;
    }
    return false;
  }

  /// A process whose program ended before the others' is as good as retired.
  bool has_finished(int process) const {
    return post_.status_of(process).stage == Stage::FINISHED && !is_behind(process);
  }

  bool has_finisher(int group) const {
    return std::ranges::any_of(membership_.members(group), [this](int process) { return has_finished(process); });
  }

  /// A process that answers, and has made every collective, may be the writer and still be at work.
  bool is_spare(int process) const {
    return has_finisher(membership_.group_of(process)) && (post_.is_silent(process) || is_behind(process));
  }

  bool end_what_can_end() {
    const std::vector<int> processes = remaining();
    std::vector<int> silent;
    for (const int process : processes) {
      if (post_.has_left(process)) post_.end(process);
      if (post_.is_silent(process, kGracesBeforeGivingUp) && is_spare(process)) silent.push_back(process);
    }
    if (processes.size() != silent.size()) return false;
    if (silent.empty() || post_.link().transport().outlives_ranks()) {
      quorum_.end_without(silent);
      return true;
    }
    // Here the job would have ended had a process died. So a silent one is alive, and MPI cannot end without it.
    if (!std::exchange(has_warned_, true) && is_first_of_the_rest(silent)) {
      std::fprintf(stderr,
                   "lacuna: waiting up to %g seconds for %s to exit, which mpirun --enable-recovery (in Open MPI 5, "
                   "--with-ft ulfm) would not need\n",
                   timeout(), ranks_text(silent).c_str());
    }
    return false;
  }

  bool is_first_of_the_rest(const std::vector<int>& silent) const {
    return std::ranges::lower_bound(silent, membership_.own_process()) - silent.begin() == membership_.own_process();
  }

  void time_out() {
    const std::vector<int> missing = remaining();
    const bool are_spare = std::ranges::all_of(missing, [this](int process) { return is_spare(process); });
    const std::string cause =
        fmt::format("{} did not exit within the timeout of {} seconds", ranks_text(missing), timeout());
    if (!are_spare) quorum_.fail_without(missing, cause);
    quorum_.end_without(missing);
    if (!post_.link().transport().outlives_ranks())
      throw Error(cause + "; the steps, and whatever was saved, are complete");
  }

  double timeout() const { return post_.link().options().timeout_seconds; }

  Post& post_;
  Quorum& quorum_;
  const Membership& membership_ = post_.membership();
  Liveness& liveness_ = post_.link().liveness();
  bool has_warned_ = false;
};

}  // namespace

void leave(Post& post, Quorum& quorum, const std::optional<std::string>& reason) {
  if (post.is_closed()) return;
  try {
    post.require_in_job();
    Departure(post, quorum).run(reason);
  } catch (const distributed::LeftBehindError&) {
    // The job has ended without this process.
  } catch (const Error& error) {
    post.link().liveness().announce_failure(error.what());
  }
  post.close();
}

}  // namespace lacuna::detail::groups
