#pragma once

#include <lacuna/graph/graph.h>

namespace lacuna::detail {

/// Replaces each row by its softmax, on the calling thread.
void softmax_in_place(float* x, int64_t rows, int64_t width);

/// -log softmax(logits)[label] for each label.
Dense cross_entropies(Dense logits, Ids labels);

}  // namespace lacuna::detail
