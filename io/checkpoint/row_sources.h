// Taking a table's rows from a tensor when the ranks share the reading, or when the table has grown.
#pragma once

#include <vector>

#include "graph/store/sharded_rows.h"
#include "io/checkpoint/variables.h"

namespace lacuna::io {

/// The tensor's rows as float32. A checksum needs its bytes in order, so one rank reads all of a tensor that lies in
/// one file. Shard files are dealt out among the ranks. The result borrows the archive.
detail::SplitSource split_source(Archive& archive, const StoredTensor& tensor, int64_t row_bytes, Readers reader);

// These two put the stored rows where the moves say.
detail::SplitSource with_moved_rows(detail::SplitSource stored, std::vector<TableGrowth::Move> moves);
detail::Fill moved_rows(const detail::VariableInfo& variable, detail::ChunkSource stored,
                        std::vector<TableGrowth::Move> moves);

}  // namespace lacuna::io
