// The linear model, the factorization machine and DeepFM, as a definition on a Network.
#pragma once

#include <lacuna/models/network.h>

namespace lacuna::models {

void define_ready_made(Network& net, const ModelSpec& spec);

/// The feeds and variables of such a model, which training also changes between its steps. All are null in any other
/// model.
struct ReadyMade {
  ReadyMade(const Model& model, const ModelSpec& spec);

  Ids ids;
  Bags bags;
  Table weights;
  Table factors;
  Parameter bias;
  /// [slots, width]: the rows that stand for a typical stranger. A slot is one of an example's ids or, last, all its
  /// lists together. A model of LIBSVM, libffm or format version 3 has none.
  Parameter unknown_weights;
  Parameter unknown_factors;
  /// What a stream has seen of strangers. See `StrangerFollower`.
  Parameter stranger_evidence;
};

/// [batch, slots]: 1 where the model has learnt nothing of an example's value. Either feed may be null.
Dense unknown_slots(const Table& weights, const Ids& ids, const Bags& bags);

/// Throws if tables of so many rows would have more than 2^40 weights.
void check_size(const ModelSpec& spec, int64_t table_rows, int64_t outputs);

/// The share of their gradients that the rows of crossed pairs get. Most of many pairs are rare and say nothing, and
/// would learn the training rows by heart before the columns had learnt anything.
double pair_share(const io::Schema& schema);

}  // namespace lacuna::models
