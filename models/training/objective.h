// A ready-made model with its loss.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include "models/training/recipe.h"

namespace lacuna::models {

/// The feeds of a ranking's softmax, besides the users' bags. An example's first logit is that of its own item. The
/// others are those of the candidates, which are items that all the examples share. A logit is a score less its
/// correction.
struct Candidates {
  Bags own_items;
  Dense own_corrections;
  /// The candidates' bags, one after another, and for each row the position of its candidate.
  Ids rows;
  Dense row_weights;
  Ids row_owners;
  Dense corrections;
};

struct Objective {
  Objective(const ModelSpec& spec, const io::Schema& schema);
  /// The training step, which fetches `loss`.
  Step compile(Runtime& runtime, const Recipe& recipe, const Strategy& strategy) const;

  Model model;
  /// A binary task and a regression have `labels`. Any other task has `classes`, the position of the right logit.
  Dense labels;
  Ids classes;
  /// The examples' weights, which add up to about 1.
  Dense weights = model.graph.input("example_weights");
  Candidates candidates;
  /// Like `Model::squares`, for all the rows that an example uses.
  Dense squares = model.squares;
  Dense loss;

 private:
  Dense ranking_logits();
};

}  // namespace lacuna::models
