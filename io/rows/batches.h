// Cutting and joining batches of labelled rows, and sending them to other ranks.
#pragma once

#include <lacuna/io/dataset.h>

#include "graph/system/message.h"

namespace lacuna::io {

/// Leaves a batch of no rows, to which those of the schema can be added.
void clear_rows(const Schema& schema, Batch& batch);
/// Adds the rows [first, end) of one batch to another.
void append_rows(const Batch& from, int64_t first, int64_t end, Batch& to);

void put_rows(const Batch& batch, detail::Message& message);
/// Replaces the batch's rows.
void take_rows(const Schema& schema, detail::Reader& message, Batch& batch);

void put_schema(const Schema& schema, detail::Message& message);
Schema take_schema(detail::Reader& message);

}  // namespace lacuna::io
