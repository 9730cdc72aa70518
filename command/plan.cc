// `lacuna plan`: which strategy to use, and with which code.
#include <fmt/format.h>
#include <lacuna/distributed/code.h>
#include <lacuna/distributed/step_time.h>
#include <lacuna/models/report.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "commands.h"
#include "console.h"

namespace lacuna::cli {
namespace {

using distributed::TimingModel;

struct Candidate {
  int load = 0;
  int reduction = 0;
  double time = 0;

  int stragglers() const { return load - reduction; }
};

TimingModel model_for(const PlanOptions& options) {
  TimingModel model;
  if (!options.report.empty()) {
    model = models::fit_timing(options.report, options.workers);
  } else if (!options.workers || !options.t1 || !options.rate1 || !options.t2 || !options.rate2) {
    throw models::OptionError("plan needs --report, or all of --workers, --t1, --rate1, --t2 and --rate2");
  }
  return {options.workers.value_or(model.workers), options.t1.value_or(model.t1),
          options.rate1.value_or(model.rate1),     options.t2.value_or(model.t2),
          options.rate2.value_or(model.rate2),     options.growth.value_or(model.growth)};
}

/// Every code with a load in the range, fastest first. Of two equally fast codes, the one with more stragglers is
/// first.
std::vector<Candidate> rank_codes(const TimingModel& model, int least_load, int most_load,
                                  double (*time_of)(const TimingModel&, int load, int reduction)) {
  std::vector<Candidate> candidates;
  for (int reduction = 1; reduction <= most_load; ++reduction) {
    for (int load = most_load; load >= std::max(least_load, reduction); --load)
      candidates.push_back({load, reduction, time_of(model, load, reduction)});
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::time);
  return candidates;
}

bool can_be_built(int workers, const Candidate& candidate) {
  try {
    const distributed::Code code(workers, {.stragglers = candidate.stragglers(), .reduction = candidate.reduction});
    return true;
  } catch (const Error&) {
    return false;
  }
}

Candidate best_star(const TimingModel& model, int most_load) {
  const std::vector<Candidate> candidates =
      rank_codes(model, 1, std::min(most_load, model.workers), distributed::expected_time_with_coordinator);
  // A load of 1 can always be built.
  return *std::ranges::find_if(candidates,
                               [&](const Candidate& candidate) { return can_be_built(model.workers, candidate); });
}

/// Groups of one rank are plain allreduce, and a single group is no faster than one process. Both are left out.
std::optional<Candidate> best_groups(const TimingModel& model, int most_load) {
  constexpr int kLargestGroup = 32;
  const std::vector<Candidate> candidates =
      rank_codes(model, 2, std::min({most_load, kLargestGroup, (model.workers + 1) / 2}),
                 distributed::expected_time_without_coordinator);
  if (candidates.empty()) return std::nullopt;
  return candidates.front();
}

std::string code_flags(const Candidate& code) {
  return fmt::format("--stragglers {} --reduction {}", code.stragglers(), code.reduction);
}

std::string comparison_row(std::string_view strategy, const Candidate& best, std::string_view flags) {
  return fmt::format("{:<9} {:>3} {:>3} {:>#11.6g}  {}\n", strategy, best.stragglers(), best.reduction, best.time,
                     flags);
}

/// The three strategies on the same ranks, each with its best code, and which of them to use.
std::string comparison(const TimingModel& model, int most_load) {
  const int ranks = model.workers + 1;
  const Candidate allreduce{1, 1, distributed::expected_time_without_coordinator(model, 1, 1)};
  const Candidate star = best_star(model, most_load);
  const std::optional<Candidate> groups = best_groups(model, most_load);
  const std::string star_flags = code_flags(star);
  const std::string groups_flags = groups ? "--no-coordinator " + code_flags(*groups) : "";

  std::string text = fmt::format("\nExpected time of a whole step on {} ranks, with the way back:\n", ranks);
  text += "Strategy    s   m        Time  Flags for lacuna train\n";
  text += comparison_row("allreduce", allreduce, "none");
  text += comparison_row("star", star, star_flags);
  text += groups ? comparison_row("groups", *groups, groups_flags)
                 : fmt::format("groups      left out: two groups need {}\n",
                               ranks < 4 ? "4 ranks or more" : "a --max-load of 2 or more");

  const bool groups_beat_star = groups && groups->time <= star.time;
  const double coded_time = groups_beat_star ? groups->time : star.time;
  if (allreduce.time <= coded_time)
    text += "Plain allreduce would be faster; use a code only to outlast frozen or dead workers.\n";
  else
    text += fmt::format("Use: {}\n", groups_beat_star ? groups_flags : star_flags);
  const double alone = distributed::expected_time_without_coordinator(model, ranks, 1);
  if (alone < std::min(allreduce.time, coded_time))
    text += fmt::format("But one process, which sends nothing, beats all three: it takes {:.6g}.\n", alone);
  return text;
}

/// The paper's table: the time until rank 0 can decode, for every code.
std::string reply_table(const TimingModel& model, int most_load, bool grouped) {
  std::string text = fmt::format("\n{}\nm \\ d", grouped ? "Groups of d, each of which may lose s = d - m:"
                                                         : "One code over all workers, which may lose s = d - m:");
  for (int load = 1; load <= most_load; ++load) text += fmt::format(" {:>11}", load);
  const double uncoded = expected_step_time(model, 1, 1, grouped);
  Candidate best{1, 1, uncoded};
  for (int reduction = 1; reduction <= most_load; ++reduction) {
    text += fmt::format("\n{:>5}{:{}}", reduction, "", 12 * (reduction - 1));
    for (int load = reduction; load <= most_load; ++load) {
      const double time = expected_step_time(model, load, reduction, grouped);
      if (time < best.time) best = {load, reduction, time};
      text += fmt::format(" {:>#11.6g}", time);
    }
  }
  return text + fmt::format("\nBest: (d, s, m) = ({}, {}, {}) at {:.6g}, {:.0f}% less than uncoded\n", best.load,
                            best.stragglers(), best.reduction, best.time, 100 * (1 - best.time / uncoded));
}

}  // namespace

void plan(const PlanOptions& options) {
  const TimingModel model = model_for(options);
  const int most_load = std::min(model.workers, options.most_load);
  std::string text = fmt::format(
      "Expected time until the star's rank 0 can decode, without the way back, for {} workers with\n"
      "  t1 = {:.4g}, rate1 = {:.4g}, t2 = {:.4g}, rate2 = {:.4g}, growth = {:.2g}{}\n",
      model.workers, model.t1, model.rate1, model.t2, model.rate2, model.growth,
      options.report.empty() ? "" : ", in seconds, fitted to the report");
  if (most_load < model.workers) text += fmt::format("Loads above {} are left out; see --max-load.\n", most_load);
  text += reply_table(model, most_load, false);
  text += reply_table(model, most_load, true);
  text += comparison(model, most_load);
  text +=
      "\nThis assumes that the ranks start each step together, that their delays are independent, and that\n"
      "each rank has a link of its own. In the star, all replies and sums share rank 0's link. Latency and\n"
      "the time to encode and decode are left out. Time the choice against allreduce.\n";
  if (!options.report.empty() && !options.t2)
    text += "The fitted t2 includes any queue at rank 0's link, so it may be too high. --t2 replaces it.\n";
  print_result(text);
}

}  // namespace lacuna::cli
