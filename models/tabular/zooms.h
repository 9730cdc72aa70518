// Giving a stream finer buckets where its amounts have come to crowd, as after a jump or a change of unit.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace lacuna::models {

/// Changes the keys of a RowStream's batch to those that the schema's zooms give.
void apply_zooms(const io::Schema& schema, io::Batch& batch);

/// Returns the schema with a zoom on each crowd that is still where it was at the last call, if there is one. A time or
/// a counter also crowds, but moves on. `medians` has the bits of each ranged column's last crowd's median.
std::optional<io::Schema> with_more_zooms(const io::Schema& schema, const io::Batch& batch,
                                          std::vector<int64_t>& medians);

}  // namespace lacuna::models
