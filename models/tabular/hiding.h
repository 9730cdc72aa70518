// Teaching a Network what a stranger is. A value that training did not see reads its table's row for strangers or, in a
// hashed or keyed model, zeros. So training hides values now and then, the rare ones most often.
#pragma once

#include "models/tabular/arrivals.h"

namespace lacuna::models {

/// Replaces some of the batch's ids with kUnseen. Which ones depends only on each example and on `salt`, and so not on
/// the rank that has the example. Without `arrivals`, every value counts as common.
void hide_values(const Arrivals* arrivals, uint64_t salt, io::Batch& batch);

}  // namespace lacuna::models
