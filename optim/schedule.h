// Learning rates that change with the step.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace lacuna::optim {

/// Gives the learning rate for each value of `Runtime::step_count()`, which is 0 in the first step. A number converts
/// to a constant schedule.
class Schedule {
 public:
  Schedule(double constant);
  /// A schedule of your own. `rate` must depend only on its argument. Graph dumps show `description`.
  Schedule(std::string description, std::function<double(int64_t)> rate);

  /// Throws if the rate is negative or not finite.
  double operator()(int64_t step) const;
  const std::string& description() const { return description_; }

 private:
  std::string description_;
  std::function<double(int64_t)> rate_;
};

/// initial * factor^(step / steps). The exponent is not rounded, so the rate changes in every step.
Schedule exponential_decay(double initial, double factor, int64_t steps);
/// From `initial` to `last` in a straight line over `steps`, and `last` from then on.
Schedule linear_decay(double initial, double last, int64_t steps);
/// From `initial` to `last` along half a cosine over `steps`, and `last` from then on.
Schedule cosine_decay(double initial, double last, int64_t steps);
/// Rises in `steps` equal increments to the first rate of `then`. After those steps, `then` starts from its own step 0.
Schedule warmup(int64_t steps, const Schedule& then);

}  // namespace lacuna::optim
