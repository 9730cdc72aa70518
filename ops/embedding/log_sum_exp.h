// The denominator of a softmax over many items.
#pragma once

#include <lacuna/graph/graph.h>

namespace lacuna::detail {

/// For each row of `queries`, the log of the sum over `items` of exp(query . item + the item's bias), as [queries].
/// Neither it nor its gradients store the logits.
Dense log_sum_exp(Dense queries, Dense items, Dense bias);

}  // namespace lacuna::detail
