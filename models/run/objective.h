// A ready-made model with its loss.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include "models/run/recipe.h"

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
  /// If some users and items get only a share of their gradients: the shares of each example's two, and of each
  /// candidate.
  Dense user_shares{};
  Dense item_shares{};
  Dense shares{};
  /// Then too, some examples stand for the earlier logs, and ask only that the item is no new one. These are the
  /// examples' weights for that, and for each candidate 1 if the earlier logs had it.
  Dense earlier_weights{};
  Dense is_known{};
};

struct Objective {
  Objective(const Recipe& recipe, const io::Schema& schema);
  /// Adds the gradients and the optimizer to the graph. Call it once, or `compile` in its place.
  Update update(const Recipe& recipe) const;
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
  /// What a stream has seen of strangers. See `StrangerFollower`.
  Parameter stranger_evidence;

 private:
  Dense ranking_logits(double known_share);
};

}  // namespace lacuna::models
