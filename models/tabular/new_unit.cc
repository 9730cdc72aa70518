#include "models/tabular/new_unit.h"

#include <algorithm>
#include <cmath>

#include "models/network/amounts.h"
#include "models/tabular/carry_over.h"
#include "models/tabular/label_shape.h"

namespace lacuna::models {
namespace {

constexpr double kFarRatio = 2;

bool is_far_from_one(double factor) { return factor > kFarRatio || (factor > 0 && factor < 1 / kFarRatio); }

/// For a model with the squared loss, whose variables can be rescaled.
std::string follow_by_squares(Trainer& trainer, Recipe& recipe, const LabelStatistics& labels,
                              const MeasureErrors& errors) {
  constexpr double kMostRatio = 8;
  // The scale decides how far a step goes, so it must suit the distance that the model has to go.
  const double scale = recipe.model.scale, error = errors().first, size = std::max(error, labels.deviation);
  const bool suits = size / scale <= kMostRatio && size / scale >= 1 / kMostRatio;
  if (suits && error < kFarRatio * labels.deviation) return {};

  // The labels may only have another unit. The squared error is a parabola in the scale, so one more point finds it.
  const double variance = labels.deviation * labels.deviation, squares = variance + labels.mean * labels.mean;
  trainer.set_scale(-scale);
  const double product = (std::pow(errors().first, 2) - error * error) / 4;
  const double factor = product / (error * error - squares + 2 * product);
  const bool has_new_unit = is_far_from_one(factor) && squares - factor * product < variance;
  trainer.set_scale(recipe.model.scale = has_new_unit ? factor * scale : scale);
  if (!has_new_unit && !suits) rescale(trainer, recipe, scale_for(size));
  return has_new_unit ? describe_new_unit(factor, 0) : "";
}

/// For any other. A long tail would mislead a least-squares fit, so the labels' spread proposes a factor. That and a
/// shift are each kept if they lower the absolute error.
std::string follow_by_spread(Trainer& trainer, Recipe& recipe, const LabelStatistics& labels,
                             const MeasureErrors& errors) {
  ModelSpec& spec = recipe.model;
  const bool has_log = has_log_link(spec.loss);
  const Model::Input& label = *trainer.model().input(Model::Input::LABEL);
  const double unit = !spec.network ? 1 : has_log ? label.mean : label.deviation;
  if (unit == 0) return {};
  const Spread now = trainer.model().loss_type ? spread_for_loss(labels.counted, spec) : spread_of(labels.counted);
  double factor = (has_log ? now.mean : now.deviation) / (unit * spec.scale);
  auto [rmse, error] = errors();
  if (is_far_from_one(factor)) {
    trainer.set_scale(factor * spec.scale);
    const std::pair scaled = errors();
    factor = scaled.second < error ? factor : 1;
    if (factor != 1) std::tie(rmse, error) = scaled;
    trainer.set_scale(spec.scale *= factor);
  } else {
    factor = 1;
  }

  double shift = 0;
  if (!has_log && error > kFarRatio * now.deviation) {
    const auto bias = trainer.model().find<Parameter>(spec.network ? "output/bias" : "bias");
    const float old = trainer.runtime().read(bias).values[0];
    const auto errors_after = [&](double by) {
      trainer.runtime().write(bias, std::vector{static_cast<float>(old + by / (unit * spec.scale))});
      return errors();
    };
    // The squared error is a parabola in the shift too.
    shift = (rmse * rmse + error * error - std::pow(errors_after(error).first, 2)) / (2 * error);
    if (!(errors_after(shift).second < error)) errors_after(shift = 0);
  }
  return factor != 1 || shift != 0 ? describe_new_unit(factor, shift) : "";
}

}  // namespace

std::string follow_new_labels(Trainer& trainer, Recipe& recipe, const LabelStatistics& labels,
                              const MeasureErrors& errors) {
  if (labels.deviation == 0) return {};
  const bool is_plain = !recipe.model.network && !trainer.model().loss_type;
  return (is_plain ? follow_by_squares : follow_by_spread)(trainer, recipe, labels, errors);
}

}  // namespace lacuna::models
