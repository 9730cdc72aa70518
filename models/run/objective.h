// A model with its optimizers.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include "models/run/recipe.h"

namespace lacuna::models {

struct Objective {
  Objective(const Recipe& recipe, const io::Schema& schema) : model(recipe.model, schema), feeder(model, schema) {}

  /// Adds the gradients and the optimizers to the graph. Call it once, or `compile` in its place.
  Update update(const Recipe& recipe) const;
  /// The training step, which fetches the model's `loss`.
  Step compile(Runtime& runtime, const Recipe& recipe, const Strategy& strategy) const;

  Model model;
  mutable Feeder feeder;
};

}  // namespace lacuna::models
