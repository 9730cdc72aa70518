// Ye and Abbe's model of how long a step takes.
#pragma once

namespace lacuna::distributed {

/// A worker with load d and reduction m answers after d T1 + d^growth T2 / m, where T1 = t1 + Exp(rate1) is the time to
/// compute one subset's gradient and T2 = t2 + Exp(rate2) the time to send it whole.
struct TimingModel {
  int workers = 0;
  double t1 = 0;
  double rate1 = 0;
  double t2 = 0;
  double rate2 = 0;
  /// 0 for dense gradients, as in the paper; 1 for sparse ones whose subsets have no row in common.
  double growth = 0;
};

/// The mean time until the replies can be decoded: those of all but load - reduction workers, of each group if
/// `grouped`.
double expected_step_time(const TimingModel& model, int load, int reduction, bool grouped);

/// The same stretch of a plain allreduce, in which the coordinator works too and every rank is waited for.
double expected_allreduce_time(const TimingModel& model);

}  // namespace lacuna::distributed
