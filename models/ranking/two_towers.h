// The ready-made recommenders, as definitions on a Network.
#pragma once

#include <lacuna/models/network.h>

namespace lacuna::models {

/// FM or SASREC, as the spec says.
void define_recommender(Network& net, const ModelSpec& spec);

}  // namespace lacuna::models
