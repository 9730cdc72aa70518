// A user's model as a file holds it. docs/file-formats.md specifies it.
#pragma once

#include "models/network/builder.h"

namespace lacuna::models {

struct StoredNetwork {
  /// What `save_graph` gives.
  std::string graph;
  /// JSON that says what the graph's roots are.
  std::string roles;
};

/// Builds the model, and stores it. Training then uses the stored form, so the file holds just what was trained.
std::shared_ptr<const StoredNetwork> store_network(const Definition& define, const ModelSpec& spec,
                                                   const io::Schema& schema, const Spreads& spreads);

/// Throws unless the stored network is whole, and fits the schema.
Model load_network(const ModelSpec& spec, const io::Schema& schema);

/// Those that the network was stored with.
Spreads spreads_of(const StoredNetwork& network);

/// Gives `spec` a spread for each of the model's numbers that varies for the first time. Returns true if there is one.
bool fit_new_numbers(const Model& model, const std::function<Spread(int64_t column)>& spread_in, ModelSpec& spec);

/// True if the definition builds the stored network, apart from the lines of its source.
bool defines_network(const Definition& define, const ModelSpec& spec, const io::Schema& schema);

}  // namespace lacuna::models
