// The loss of every ranking model: a softmax over some candidate items, which estimates that over all the items.
#pragma once

#include <lacuna/models/model.h>

namespace lacuna::models {

/// Gives a model whose towers are built its loss, its objective and its penalty.
void add_ranking_loss(Model& model, const ModelSpec& spec);

/// The feeds of that loss. An id is a row of the items' vectors. A logit is a score less its correction.
struct SoftmaxFeeds {
  /// Adds the feeds to the model's graph.
  SoftmaxFeeds(Model& model, bool has_shares);
  /// Finds them there.
  explicit SoftmaxFeeds(const Model& model);

  /// For each query: the right item, its correction, and the position of its logit. The first logit is the right item's
  /// own, and the candidates' follow it.
  Ids wanted;
  Dense wanted_corrections;
  Ids classes;
  /// All the examples share the candidates.
  Ids candidates;
  Dense corrections;
  /// If some users and items get only a share of their gradients, those shares.
  Dense user_shares;
  Dense item_shares;
  /// Then too, some examples stand for the earlier logs, and ask only that the item is no new one. These are the
  /// examples' weights for that, and for each candidate 1 if the earlier logs had it.
  Dense earlier_weights;
  Dense is_known;
};

}  // namespace lacuna::models
