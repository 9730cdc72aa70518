#include <fmt/format.h>
#include <lacuna/distributed/code.h>
#include <lacuna/distributed/step_time.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

namespace lacuna::distributed {
namespace {

/// The chance that the sum of two exponential times with these rates is above t.
double chance_late(double a, double b, double t) {
  const double slow = std::min(a, b);
  const double gap = std::abs(a - b) * t;
  return std::exp(-slow * t) * (1 + slow * t * (gap == 0 ? 1 : -std::expm1(-gap) / gap));
}

double chance_at_most_late(int members, int stragglers, double late) {
  if (late >= 1) return 0;
  if (late <= 0) return 1;
  // In logarithms, since with many members the first terms underflow and the later ones do not.
  double log_term = members * std::log1p(-late);
  const double log_odds = std::log(late / (1 - late));
  double chance = 0;
  for (int count = 0; count <= stragglers; ++count) {
    chance += std::exp(log_term);
    log_term += log_odds + std::log(static_cast<double>(members - count) / (count + 1));
  }
  return chance;
}

/// `count` groups of `members` ranks. Each rank is ready after the time `least` + Exp(rate1) + Exp(rate2).
struct AlikeGroups {
  int count;
  int members;
  /// How many members of each group a step can do without.
  int stragglers;
  double least;
  double rate1;
  double rate2;

  double chance_all_ready(double t) const {
    return std::pow(chance_at_most_late(members, stragglers, chance_late(rate1, rate2, t - least)), count);
  }
};

/// The mean time until every group has enough members ready.
double expected_wait(std::vector<AlikeGroups> kinds) {
  std::erase_if(kinds, [](const AlikeGroups& groups) { return groups.count == 0; });
  int ranks = 0;
  double least = 0;
  double longest_delay = 0;
  for (const AlikeGroups& groups : kinds) {
    ranks += groups.count * groups.members;
    least = std::max(least, groups.least);
    longest_delay = std::max(longest_delay, 1 / std::min(groups.rate1, groups.rate2));
  }
  // Time counts from `least`, so that a short delay is not rounded away beside it.
  for (AlikeGroups& groups : kinds) groups.least -= least;
  // Simpson's rule, with t = horizon x^2 to put more points where the chance falls.
  constexpr int kIntervals = 1000;
  const double horizon = (30 + std::log(ranks)) * longest_delay;
  double integral = 0;
  for (int i = 1; i < kIntervals; ++i) {
    const double x = static_cast<double>(i) / kIntervals;
    double chance_ready = 1;
    for (const AlikeGroups& groups : kinds) chance_ready *= groups.chance_all_ready(horizon * x * x);
    integral += (i % 2 == 1 ? 4 : 2) * (1 - chance_ready) * 2 * horizon * x;
  }
  return least + integral / (3 * kIntervals);
}

/// The mean time until a coordinator can decode, if each worker takes load T1 + gradients T2.
double expected_wait_for_workers(const TimingModel& model, int load, int reduction, bool grouped, double gradients) {
  const auto groups_of = [&](int count, int members) {
    return AlikeGroups{.count = count,
                       .members = members,
                       .stragglers = load - reduction,
                       .least = load * model.t1 + gradients * model.t2,
                       .rate1 = model.rate1 / load,
                       .rate2 = model.rate2 / gradients};
  };
  const int full_groups = grouped ? model.workers / load - 1 : 0;
  return expected_wait({groups_of(full_groups, load), groups_of(1, model.workers - full_groups * load)});
}

void require_valid_timing(std::string_view function, const TimingModel& model) {
  if (model.workers < 1 || model.workers > kMostWorkers)
    throw Error(fmt::format("{}: workers must be from 1 to {}, not {}", function, kMostWorkers, model.workers));
  if (!(model.t1 >= 0 && model.t2 >= 0 && model.rate1 > 0 && model.rate2 > 0) ||
      !std::isfinite(model.t1 + model.t2 + model.rate1 + model.rate2)) {
    throw Error(fmt::format(
        "{}: the times must be 0 or more, the rates above 0, and all finite; t1 = {}, rate1 = {}, t2 = {}, rate2 = {}",
        function, model.t1, model.rate1, model.t2, model.rate2));
  }
  if (!(model.growth >= 0 && model.growth <= 1))
    throw Error(fmt::format("{}: growth must be from 0 to 1, not {}", function, model.growth));
}

void require_load_fits(std::string_view function, int load, int reduction, int computing_ranks) {
  if (reduction >= 1 && reduction <= load && load <= computing_ranks) return;
  throw Error(fmt::format("{}: needs 1 <= reduction <= load <= {}, the ranks that compute; reduction is {}, load is {}",
                          function, computing_ranks, reduction, load));
}

}  // namespace

double expected_step_time(const TimingModel& model, int load, int reduction, bool grouped) {
  return expected_wait_for_workers(model, load, reduction, grouped, std::pow(load, model.growth) / reduction);
}

double expected_allreduce_time(const TimingModel& model) {
  TimingModel all = model;
  ++all.workers;
  // Each rank computes, and sends in a reduce-scatter, a little less than an uncoded worker.
  return expected_step_time(all, 1, 1, false) * model.workers / all.workers;
}

double expected_time_with_coordinator(const TimingModel& model, int load, int reduction) {
  require_valid_timing(__func__, model);
  require_load_fits(__func__, load, reduction, model.workers);
  const double reply = std::pow(load, model.growth) / reduction;
  const double sum = std::pow(model.workers, model.growth);
  // The workers share rank 0's link, so each has 1/workers of its speed.
  TimingModel shared_link = model;
  shared_link.t2 *= model.workers;
  return expected_wait_for_workers(shared_link, load, reduction, true, reply + sum);
}

double expected_time_without_coordinator(const TimingModel& model, int load, int reduction) {
  require_valid_timing(__func__, model);
  const int ranks = model.workers + 1;
  require_load_fits(__func__, load, reduction, ranks);
  const int groups = ranks / load;
  const double subsets = static_cast<double>(model.workers) / groups;
  if (groups == 1) return subsets * (model.t1 + 1 / model.rate1);

  // The reduce-scatter moves a group's own gradient, and the allgather moves the whole sum.
  const double ring = (std::pow(subsets, model.growth) + std::pow(model.workers, model.growth)) * (groups - 1) / groups;
  const auto groups_of = [&](int count, int members) {
    const double gradients = ring * members / reduction;
    return AlikeGroups{.count = count,
                       .members = members,
                       .stragglers = members - reduction,
                       .least = subsets * model.t1 + gradients * model.t2,
                       .rate1 = model.rate1 / subsets,
                       .rate2 = model.rate2 / gradients};
  };
  const int larger_groups = ranks % groups;
  return expected_wait(
      {groups_of(groups - larger_groups, ranks / groups), groups_of(larger_groups, ranks / groups + 1)});
}

}  // namespace lacuna::distributed
