// Ye and Abbe's model of how long a step takes.
#pragma once

namespace lacuna::distributed {

/// A worker with load d and reduction m answers after the time d T1 + d^growth T2 / m.
/// T1 = t1 + Exp(rate1) is the time to compute one subset's gradient.
/// T2 = t2 + Exp(rate2) is the time to send that whole gradient.
struct TimingModel {
  int workers = 0;
  double t1 = 0;
  double rate1 = 0;
  double t2 = 0;
  double rate2 = 0;
  /// How a reply grows with the load. Use 0 for dense gradients, as in the paper. Use 1 for sparse gradients whose
  /// subsets have no row in common.
  double growth = 0;
};

/// The mean time until enough replies have arrived to decode the sum. Decoding can do without load - reduction workers
/// or, if `grouped`, without that many in each group.
double expected_step_time(const TimingModel& model, int load, int reduction, bool grouped);

/// The mean time of the same part of a step with a plain allreduce. There the coordinator computes too, and the step
/// waits for every rank.
double expected_allreduce_time(const TimingModel& model);

}  // namespace lacuna::distributed
