// Copying the rows of a sharded table in and out, whichever ranks own them. No rank needs room for the whole table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "graph/store/store.h"
#include "graph/system/ranks.h"

namespace lacuna::detail {

/// Collective. Each rank names the rows that it wants, which must be inside the table. `out` has room for them.
void read_from_owners(const Ranks& ranks, const Store::Reader& store, const VariableInfo& table,
                      std::span<const int64_t> rows, std::span<std::byte> out);

/// Writes those of the rows that this rank owns, as one edit. The rows must be inside the table.
void edit_own_rows(Store::Writer& store, const VariableInfo& table, std::span<const int64_t> rows,
                   std::span<const std::byte> values);

/// Fills this rank's shard from the values of the whole table, which the result borrows.
Fill own_rows_of(const VariableInfo& table, std::span<const std::byte> whole);

using RowSink = std::function<void(int64_t row, std::span<const std::byte> values)>;

/// The rows of a table, when each row is read by one rank.
struct SplitSource {
  /// Gives the sink those rows of the interval that this rank reads. The intervals of successive calls ascend.
  std::function<void(RowInterval rows, const RowSink& sink)> read{};
  /// How many ranks read some of each interval.
  int readers = 1;
  /// True if no rank reads some of the rows. Those rows keep their values.
  bool skips_rows = false;
};

/// Returns a Fill of this rank's shard, whose source sends the rows from their readers to their owners. Every rank must
/// load such a Fill at the same point. The result borrows `ranks`.
Fill sent_to_owners(const Ranks& ranks, const VariableInfo& table, SplitSource source);

}  // namespace lacuna::detail
