#include <lacuna/distributed/step_time.h>

#include <algorithm>
#include <cmath>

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

}  // namespace

double expected_step_time(const TimingModel& model, int load, int reduction, bool grouped) {
  const double reply = std::pow(load, model.growth) / reduction;
  const double a = model.rate1 / load;
  const double b = model.rate2 / reply;
  const int full_groups = grouped ? model.workers / load - 1 : 0;
  const auto chance_waiting = [&](double t) {
    const double late = chance_late(a, b, t);
    return 1 - std::pow(chance_at_most_late(load, load - reduction, late), full_groups) *
                   chance_at_most_late(model.workers - full_groups * load, load - reduction, late);
  };
  // Simpson's rule, with t = horizon x^2 to put more points where the chance falls.
  constexpr int kIntervals = 1000;
  const double horizon = (30 + std::log(model.workers)) / std::min(a, b);
  double integral = 0;
  for (int i = 1; i < kIntervals; ++i) {
    const double x = static_cast<double>(i) / kIntervals;
    integral += (i % 2 == 1 ? 4 : 2) * chance_waiting(horizon * x * x) * 2 * horizon * x;
  }
  return load * model.t1 + reply * model.t2 + integral / (3 * kIntervals);
}

double expected_allreduce_time(const TimingModel& model) {
  TimingModel all = model;
  ++all.workers;
  // Each rank computes, and sends in a reduce-scatter, a little less than an uncoded worker.
  return expected_step_time(all, 1, 1, false) * model.workers / all.workers;
}

}  // namespace lacuna::distributed
