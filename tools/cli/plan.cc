// `lacuna plan`: which code to use, if any.
#include <fmt/format.h>
#include <lacuna/distributed/code.h>
#include <lacuna/distributed/step_time.h>
#include <lacuna/models/report.h>

#include <algorithm>

#include "commands.h"
#include "console.h"

namespace lacuna::cli {
namespace {

using distributed::TimingModel;

struct Candidate {
  int load = 0;
  int reduction = 0;
  double time = 0;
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

bool can_be_built(int workers, const Candidate& candidate) {
  try {
    const distributed::Code code(
        workers, {.stragglers = candidate.load - candidate.reduction, .reduction = candidate.reduction});
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::string describe(const Candidate& candidate, double uncoded) {
  return fmt::format("(d, s, m) = ({}, {}, {}) at {:.6g}, {:.0f}% less than uncoded", candidate.load,
                     candidate.load - candidate.reduction, candidate.reduction, candidate.time,
                     100 * (1 - candidate.time / uncoded));
}

/// Adds the table to `text`, and returns its candidates, fastest first.
std::vector<Candidate> add_table(const TimingModel& model, int most_load, bool grouped, std::string& text) {
  std::vector<Candidate> candidates;
  text += fmt::format("\n{}\nm \\ d", grouped ? "Groups of d, each of which may lose s = d - m:"
                                              : "One code over all workers, which may lose s = d - m:");
  for (int load = 1; load <= most_load; ++load) text += fmt::format(" {:>11}", load);
  for (int reduction = 1; reduction <= most_load; ++reduction) {
    text += fmt::format("\n{:>5}{:{}}", reduction, "", 12 * (reduction - 1));
    for (int load = reduction; load <= most_load; ++load) {
      candidates.push_back({load, reduction, expected_step_time(model, load, reduction, grouped)});
      text += fmt::format(" {:>#11.6g}", candidates.back().time);
    }
  }
  const double uncoded = candidates.front().time;
  std::ranges::stable_sort(candidates, {}, &Candidate::time);
  text += fmt::format("\nBest: {}\n", describe(candidates.front(), uncoded));
  return candidates;
}

}  // namespace

void plan(const PlanOptions& options) {
  const TimingModel model = model_for(options);
  const int most_load = std::min(model.workers, options.most_load);
  std::string text = fmt::format(
      "Expected time until a step can be decoded, for {} workers with\n  t1 = {:.4g}, rate1 = {:.4g}, t2 = {:.4g}, "
      "rate2 = {:.4g}, growth = {:.2g}{}\n",
      model.workers, model.t1, model.rate1, model.t2, model.rate2, model.growth,
      options.report.empty() ? "" : ", in seconds, fitted to the report");
  if (most_load < model.workers) text += fmt::format("Loads above {} are left out; see --max-load.\n", most_load);
  add_table(model, most_load, false, text);
  const std::vector<Candidate> grouped = add_table(model, most_load, true, text);
  const Candidate best = *std::ranges::find_if(
      grouped, [&](const Candidate& candidate) { return can_be_built(model.workers, candidate); });
  if (best.time > grouped.front().time)
    text += fmt::format("Best that is accurate enough to build: {}\n",
                        describe(best, expected_step_time(model, 1, 1, true)));

  const double allreduce = expected_allreduce_time(model);
  text += fmt::format("\nPlain allreduce on the same {} ranks: {:.6g}\n", model.workers + 1, allreduce);
  text += allreduce <= best.time
              ? "Plain allreduce would be faster; use a code only to outlast frozen or dead workers.\n"
              : fmt::format("Use: --stragglers {} --reduction {}\n", best.load - best.reduction, best.reduction);
  if (!options.report.empty() && best.time < allreduce)
    text += "This takes delays to be independent, and leaves out the way back. Time it against allreduce.\n";
  print_result(text);
}

}  // namespace lacuna::cli
