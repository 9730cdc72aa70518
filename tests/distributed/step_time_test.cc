#include <lacuna/distributed/step_time.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "tests/support/support.h"

namespace lacuna::test {
namespace {

using distributed::expected_time_with_coordinator;
using distributed::expected_time_without_coordinator;
using distributed::TimingModel;

/// A rate that leaves a time with no random part to speak of.
constexpr double kSteadyRate = 1e12;

/// A group whose members each compute `subsets` subsets, and move `gradients` subsets' gradients.
struct SimulatedGroup {
  int members;
  int needed;
  double subsets;
  double gradients;
};

/// The mean time of 40,000 steps. `sharing` ranks share each link.
double simulated_step_time(const TimingModel& model, const std::vector<SimulatedGroup>& groups, int sharing = 1) {
  constexpr int kSteps = 40'000;
  std::mt19937 random(1);
  std::exponential_distribution<double> computing(model.rate1);
  std::exponential_distribution<double> sending(model.rate2);
  double total = 0;
  for (int step = 0; step < kSteps; ++step) {
    double slowest = 0;
    for (const SimulatedGroup& group : groups) {
      std::vector<double> times(group.members);
      for (double& time : times) {
        time = group.subsets * (model.t1 + computing(random));
        time += group.gradients * (sharing * model.t2 + sending(random));
      }
      std::sort(times.begin(), times.end());
      slowest = std::max(slowest, times[group.needed - 1]);
    }
    total += slowest;
  }
  return total / kSteps;
}

TEST(StepTime, WithoutDelaysIsTheComputationPlusTheBytesOnTheBusiestLink) {
  const TimingModel model{.workers = 11, .t1 = 2, .rate1 = kSteadyRate, .t2 = 5, .rate2 = kSteadyRate};
  // 11 half replies in, and 11 sums out.
  EXPECT_NEAR(expected_time_with_coordinator(model, 3, 2), 3 * 2 + (5.5 + 11) * 5, 1e-6);
  // A ring of 12 ranks, and a ring of 4 groups whose members send 3 halves of each message.
  EXPECT_NEAR(expected_time_without_coordinator(model, 1, 1), 11.0 / 12 * 2 + 2 * 11.0 / 12 * 5, 1e-6);
  EXPECT_NEAR(expected_time_without_coordinator(model, 3, 2), 11.0 / 4 * 2 + 1.5 * 2 * 3 / 4 * 5, 1e-6);
}

TEST(StepTime, ASparseSumIsLongerThanWhatARankSends) {
  const TimingModel model{.workers = 11, .rate1 = kSteadyRate, .t2 = 1, .rate2 = kSteadyRate, .growth = 1};
  EXPECT_NEAR(expected_time_with_coordinator(model, 3, 2), 11 * (1.5 + 11), 1e-6);
  EXPECT_NEAR(expected_time_without_coordinator(model, 3, 2), 1.5 * 3 / 4 * (11.0 / 4 + 11), 1e-6);
}

TEST(StepTime, TheSlowestOfManyExponentialTimesTakesAHarmonicNumber) {
  for (const int ranks : {4, 100, 65'536}) {
    const auto harmonic = [](int count) {
      double sum = 0;
      for (int i = 1; i <= count; ++i) sum += 1.0 / i;
      return sum;
    };
    const TimingModel model{.workers = ranks - 1, .rate1 = 1, .rate2 = kSteadyRate};
    const double subsets = (ranks - 1.0) / ranks;
    EXPECT_NEAR(expected_time_with_coordinator(model, 1, 1), harmonic(ranks - 1), 1e-5);
    EXPECT_NEAR(expected_time_without_coordinator(model, 1, 1), subsets * harmonic(ranks), 1e-5);
    EXPECT_NEAR(distributed::expected_allreduce_time(model), subsets * harmonic(ranks), 1e-5);
    // A pair computes twice as much, and its faster member has half the delay.
    EXPECT_NEAR(expected_time_without_coordinator(model, 2, 1), subsets * harmonic(ranks / 2), 1e-5);
  }
}

TEST(StepTime, AgreesWithASimulationThatHasRanksLeftOver) {
  const TimingModel model{.workers = 10, .t1 = 1.6, .rate1 = 0.4, .t2 = 0.5, .rate2 = 0.7};
  // 10 workers in groups of 4 and 6, each of which may lose 1.
  const double star = simulated_step_time(model, {{4, 3, 4, 4.0 / 3}, {6, 5, 4, 4.0 / 3}}, 10);
  EXPECT_NEAR(expected_time_with_coordinator(model, 4, 3), star, 0.01 * star);
  const double allreduce = simulated_step_time(model, {{11, 11, 10.0 / 11, 20.0 / 11}});
  EXPECT_NEAR(expected_time_without_coordinator(model, 1, 1), allreduce, 0.01 * allreduce);
  // 11 ranks in groups of 3, 4 and 4. A ring of three moves 4/3 gradients.
  const SimulatedGroup with_spare{4, 2, 10.0 / 3, 2 * 4.0 / 3};
  const double groups = simulated_step_time(model, {{3, 2, 10.0 / 3, 1.5 * 4 / 3}, with_spare, with_spare});
  EXPECT_NEAR(expected_time_without_coordinator(model, 3, 2), groups, 0.01 * groups);
}

TEST(StepTime, ASingleGroupTakesAsLongAsOneProcess) {
  const TimingModel model{.workers = 4, .t1 = 1, .rate1 = 2, .t2 = 9, .rate2 = 1};
  EXPECT_DOUBLE_EQ(expected_time_without_coordinator(model, 3, 1), 4 * 1.5);
}

TEST(StepTime, RefusesAnImpossibleModelOrCode) {
  const auto refuses = [](const TimingModel& model, int load, int reduction, const char* text) {
    for (const auto time_of : {expected_time_with_coordinator, expected_time_without_coordinator})
      EXPECT_THAT([&] { time_of(model, load, reduction); }, testing::ThrowsMessage<Error>(testing::HasSubstr(text)));
  };
  const TimingModel valid{.workers = 4, .rate1 = 1, .rate2 = 1};
  refuses(valid, 6, 1, "load is 6");
  refuses(valid, 2, 3, "reduction is 3");
  refuses(valid, 2, 0, "reduction is 0");
  refuses({}, 1, 1, "workers must be from 1 to 65536, not 0");
  refuses({.workers = std::numeric_limits<int>::max()}, 1, 1, "workers must be");
  refuses({.workers = 4, .rate2 = 1}, 1, 1, "rate1 = 0");
  refuses({.workers = 4, .t1 = -1, .rate1 = 1, .rate2 = 1}, 1, 1, "t1 = -1");
  refuses({.workers = 4, .rate1 = 1, .t2 = std::nan(""), .rate2 = 1}, 1, 1, "t2 = nan");
  refuses({.workers = 4, .rate1 = 1, .rate2 = 1, .growth = 2}, 1, 1, "growth must be from 0 to 1, not 2");
}

}  // namespace
}  // namespace lacuna::test
