// Choosing the model. The trial runs once for each candidate, and the recipe's Contest says how far that has come.
#pragma once

#include <optional>

#include "models/run/batch_source.h"
#include "models/run/examples.h"
#include "models/run/recipe.h"

namespace lacuna::models {

/// Every rank makes each call. It borrows its arguments.
class ModelChoice {
 public:
  ModelChoice(const RunContext& run, const Examples& examples) : run_(run), examples_(examples) {}

  /// Makes the recipe, which is the first candidate's, that of the first round. That is unless the rows rule out the
  /// other candidate.
  void begin(Recipe& recipe) const;
  /// Call it when a trial has ended. It changes the recipe to that of what comes next, and returns the final model's
  /// number of epochs, or 0 if another trial comes first.
  int64_t end_trial(const Position& position, Recipe& recipe);

  /// The recipe of the same run, had it been for another candidate.
  Recipe recipe_for(ModelType type, const Recipe& recipe) const;

 private:
  const RunContext& run_;
  const Examples& examples_;
  /// What the first round recorded, if this process has seen it.
  std::optional<Scores> first_scores_;
  Curves first_curves_;
};

}  // namespace lacuna::models
