// How long a step takes: Ye and Abbe's model of the workers' replies, and its extension to whole steps.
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

// The next two functions give the mean time of a whole step, with the way back, and can be compared with each other.
// Both are for workers + 1 ranks and a batch of `workers` subsets. Every rank has a link of its own, which carries one
// subset's gradient in the time t2. The exponential rest of T2 is the rank's own delay. The ranks start a step
// together, and each draws T1 and T2 once for the step. docs/gradient-coding.md has the formulas.
//
// Both throw for a negative time, a rate that is not positive, a growth outside 0 to 1, or a code that does not fit the
// ranks.

/// A step of the `coded` strategy. Rank 0's one link carries every worker's reply in, and a whole sum out to each.
double expected_time_with_coordinator(const TimingModel& model, int load, int reduction);

/// A step in which groups of `load` ranks run a ring allreduce. Ranks that are left over are spread evenly over the
/// groups. The step waits for the fastest `reduction` members of every group. A load of 1 is plain allreduce. A single
/// group has no one to exchange with, and takes as long as one process.
double expected_time_without_coordinator(const TimingModel& model, int load, int reduction);

}  // namespace lacuna::distributed
