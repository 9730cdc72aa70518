// The two ops of `nn::top_k`, which the shard pass looks for.
#pragma once

#include "graph/node.h"

namespace lacuna::detail {

/// The inputs are the items, the queries and perhaps the bags of excluded rows. The output is the best rows' ids.
bool finds_top_rows(const Node& node);
/// The inputs are the items, the queries and those ids, of which -1 stands for no row.
bool scores_top_rows(const Node& node);

}  // namespace lacuna::detail
