// From a model's output to a regression's prediction, and that prediction's loss.
#pragma once

#include <lacuna/models/model.h>

#include <string>

namespace lacuna::models {

/// The output of a model with such a loss is the logarithm of its prediction.
inline bool has_log_link(Loss loss) { return loss == Loss::POISSON || loss == Loss::TWEEDIE; }

/// exp(logarithm), which stays finite and above 0.
Dense from_logarithm(const Dense& logarithm);

/// Each example's loss, which is 0 at best. The amounts should be near 1.
Dense loss_of_amounts(Loss loss, const Dense& predicted, const Dense& label);

/// A label that has never been negative has a frozen parameter of this name. Training sets it to 1 once the label is.
std::string floor_switch_name(int64_t label);
/// The amounts or, while that parameter is 0, their maximum with 0.
Dense with_floor(const Dense& amounts, int64_t label);

}  // namespace lacuna::models
