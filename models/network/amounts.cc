#include "models/network/amounts.h"

#include <fmt/format.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/nn.h>

namespace lacuna::models {

Dense from_logarithm(const Dense& logarithm) { return exp(nn::clip(logarithm, -30, 20)); }

Dense loss_of_amounts(Loss loss, const Dense& predicted, const Dense& label) {
  constexpr double kTiny = 1e-15;
  if (!has_log_link(loss)) {
    const Dense error = nn::abs(predicted - label);
    if (loss != Loss::HUBER) return loss == Loss::ABSOLUTE ? error : square(error);
    const Dense near = minimum(error, 1);
    return near * (2 * error - near);
  }
  // These are the deviances. Tweedie's has the power 1.5.
  const Dense mean = maximum(predicted, kTiny);
  if (loss == Loss::POISSON) return 2 * (label * (log(maximum(label, kTiny)) - log(mean)) + mean - label);
  const Dense root = sqrt(mean);
  return 4 * square(sqrt(label) - root) / root;
}

std::string floor_switch_name(int64_t label) { return fmt::format("floor/is_off_{}", label + 1); }

Dense with_floor(const Dense& amounts, int64_t label) {
  const Parameter is_off = amounts.graph().parameter(floor_switch_name(label), {}, init::zeros(), {.trainable = false});
  return maximum(amounts, 0) + is_off * minimum(amounts, 0);
}

}  // namespace lacuna::models
