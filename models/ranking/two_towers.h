// The recommender, as a definition on a Network. A bag holds the table rows of one user or one item, and its vector is
// their sum. A pair's score is the dot product of the item's vector with the user's vector plus a bias.
#pragma once

#include <lacuna/models/network.h>

namespace lacuna::models {

/// The outputs are a bag's vector as a user's, and as an item's, in the order of Side. The joint bags are the users of
/// a training step.
void define_two_towers(Network& net, const ModelSpec& spec);

/// The feeds of a ranking's softmax, besides the users' bags. An example's first logit is that of its own item. The
/// others are those of the candidates, which are items that all the examples share. A logit is a score less its
/// correction.
struct Candidates {
  /// Adds the feeds to the graph, or finds those of a model.
  Candidates(Graph& graph, bool has_shares);
  explicit Candidates(const Model& model);

  Bags own_items;
  Dense own_corrections;
  /// The candidates' bags, one after another, and for each row the position of its candidate.
  Ids rows;
  Dense row_weights;
  Ids row_owners;
  Dense corrections;
  /// If some users and items get only a share of their gradients: the shares of each example's two, and of each
  /// candidate.
  Dense user_shares;
  Dense item_shares;
  Dense shares;
  /// Then too, some examples stand for the earlier logs, and ask only that the item is no new one. These are the
  /// examples' weights for that, and for each candidate 1 if the earlier logs had it.
  Dense earlier_weights;
  Dense is_known;
};

}  // namespace lacuna::models
