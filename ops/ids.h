// Checking ids before they are used as positions in memory.
#pragma once

#include <lacuna/graph/op.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "graph/runtime/frame.h"

namespace lacuna::detail {

/// The ids of an Ids, Bags or IndexedSlices value.
std::span<const int64_t> ids_of(const Slot& slot);

/// "history[17, 3]", for an element or an id of the value. Examples are counted in the batch as it was fed.
std::string element_name(const Kernel& kernel, const Slot& slot, int64_t position);

/// Fails, naming the first culprit, unless each of the value's ids is `padding` or from 0 to `limit` - 1. `range` says
/// what they are ids of.
void check_ids(const Kernel& kernel, const Slot& ids, int64_t limit, std::optional<int64_t> padding,
               const std::function<std::string()>& range);

/// The same for rows of a table or a matrix.
void check_rows(const Kernel& kernel, const Slot& ids, const Slot& matrix, std::optional<int64_t> padding = {});

}  // namespace lacuna::detail
