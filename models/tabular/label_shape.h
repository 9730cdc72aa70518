// What the shape of a regression's labels says of how to fit them.
#pragma once

#include <lacuna/models/model.h>

#include <optional>
#include <span>
#include <vector>

#include "models/network/spreads.h"

namespace lacuna::models {

/// Sets the spec's `loss`, `has_long_tail` and `has_floor`. Without `wanted`, the labels decide the loss.
void choose_loss(std::span<const float> labels, std::optional<Loss> wanted, ModelSpec& spec);

/// The centre and the unit of a model's outputs, without the sway of the far labels.
Spread spread_for_loss(std::span<const float> labels, const ModelSpec& spec);

/// Throws if the loss cannot take one of the labels.
void check_labels(std::span<const float> labels, Loss loss);

}  // namespace lacuna::models
