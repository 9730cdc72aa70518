// What the shape of a regression's labels says of how to fit them.
#pragma once

#include <lacuna/models/model.h>

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "models/network/spreads.h"

namespace lacuna::models {

/// The range of all but the few labels that lie far beyond the rest.
struct LabelRange {
  LabelRange() = default;
  explicit LabelRange(std::span<const float> labels);
  /// Moves each label into the range.
  void limit(std::span<float> labels) const;

  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// Sets the spec's `loss`, `has_long_tail` and `has_floor`. Without `wanted`, the labels decide the loss.
void choose_loss(std::span<const float> labels, std::optional<Loss> wanted, ModelSpec& spec);

/// The centre and the unit of a model's outputs, without the sway of the far labels.
Spread spread_for_loss(std::span<const float> labels, const ModelSpec& spec);

/// Throws if the loss cannot take one of the labels.
void check_labels(std::span<const float> labels, Loss loss);

}  // namespace lacuna::models
