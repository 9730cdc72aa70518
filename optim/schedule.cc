#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/optim/schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lacuna::optim {
namespace {

bool is_rate(double rate) { return std::isfinite(static_cast<float>(rate)) && rate >= 0; }

/// Checks the arguments, and makes a schedule that calls `rate(step / steps)`.
Schedule over_steps(std::string_view name, double first, double second, int64_t steps,
                    std::function<double(double)> rate) {
  std::string description = fmt::format("{}({}, {}, {})", name, first, second, steps);
  if (!is_rate(first) || !is_rate(second) || steps < 1) {
    throw Error(description + ": the first two must be finite and not negative, and steps must be at least 1");
  }
  return {std::move(description), [steps, rate = std::move(rate)](int64_t step) {
            return rate(static_cast<double>(step) / static_cast<double>(steps));
          }};
}

}  // namespace

Schedule::Schedule(double constant) : Schedule(fmt::to_string(constant), [constant](int64_t) { return constant; }) {
  if (!is_rate(constant)) throw Error(fmt::format("learning_rate must be finite and at least 0, not {}", constant));
}

Schedule::Schedule(std::string description, std::function<double(int64_t)> rate)
    : description_(std::move(description)), rate_(std::move(rate)) {
  if (!rate_) throw Error(fmt::format("the schedule {} has no function", description_));
}

double Schedule::operator()(int64_t step) const {
  const double rate = rate_(step);
  if (!is_rate(rate))
    throw Error(fmt::format("the schedule {} gives a learning rate of {} for {}", description_, rate, step));
  return rate;
}

Schedule exponential_decay(double initial, double factor, int64_t steps) {
  return over_steps("exponential_decay", initial, factor, steps,
                    [=](double t) { return initial * std::pow(factor, t); });
}

Schedule linear_decay(double initial, double last, int64_t steps) {
  return over_steps("linear_decay", initial, last, steps,
                    [=](double t) { return std::lerp(initial, last, std::min(t, 1.0)); });
}

Schedule cosine_decay(double initial, double last, int64_t steps) {
  return over_steps("cosine_decay", initial, last, steps, [=](double t) {
    return std::lerp(last, initial, (1 + std::cos(std::numbers::pi * std::min(t, 1.0))) / 2);
  });
}

Schedule warmup(int64_t steps, const Schedule& then) {
  if (steps < 0) throw Error(fmt::format("warmup: steps must not be negative, but is {}", steps));
  return {fmt::format("warmup({}, {})", steps, then.description()), [=](int64_t step) {
            return step < steps ? then(0) * static_cast<double>(step + 1) / static_cast<double>(steps)
                                : then(step - steps);
          }};
}

}  // namespace lacuna::optim
