// From the entries of some rows to the bags of a Batch.
#pragma once

#include <span>

#include "io/schema/schema.h"

namespace lacuna::io {

/// One item of a list, or one feature of LIBSVM or libffm.
struct BagEntry {
  /// True for an empty item, which only keeps its place.
  bool is_gap() const { return id == kUnseen && weight == 0; }

  int32_t id;
  float weight;
};

/// Leaves the batch with no bags, ready for `append_bags`.
void clear_bags(const detail::SchemaData& schema, Batch& batch);
/// Adds one example's bags, which hold the entries [first, end). `origins` has each entry's origin, and is read only if
/// the schema has separate bags. If there are `keys`, they take the place of the entries' ids.
void append_bags(const detail::SchemaData& schema, std::span<const BagEntry> entries, std::span<const int32_t> origins,
                 int64_t first, int64_t end, Batch& batch, std::span<const int64_t> keys = {});

}  // namespace lacuna::io
