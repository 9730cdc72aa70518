#pragma once

#include <lacuna/graph/graph.h>

namespace lacuna::detail {

/// -log softmax(logits)[label] for each label.
Dense cross_entropies(Dense logits, Ids labels);

}  // namespace lacuna::detail
