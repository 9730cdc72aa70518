// The ways from a file to a batch, besides a Dataset.
#pragma once

#include "io/parse/streaming.h"
#include "io/rows/row_stream.h"
#include "tests/io/datasets.h"

namespace lacuna::test {

/// The features of a small file, from its row `first` on.
inline io::Batch streamed(const std::string& path, const io::Schema& schema, int64_t first = 0) {
  io::Batch batch;
  io::stream_files({path}, schema,
                   {.use = [&](const io::ParsedBlock& block) { block.gather(schema, first, block.size(), batch); }});
  return batch;
}

inline bool never_stop() { return false; }

/// Starts the stream, and returns its good rows from `first` on.
inline io::Batch rest_of(io::RowStream& rows, int64_t first = 0) {
  io::Batch batch;
  rows.start({});
  while (!rows.peek(first, batch)) continue;
  rows.skip(first);
  while (!rows.peek(1'000'000, batch)) continue;
  return batch;
}

inline std::vector<std::string> bad_rows_of(io::RowStream& rows) {
  std::vector<std::string> messages;
  for (const io::SkippedRow& row : rows.take_bad_rows(1'000'000)) messages.push_back(row.message);
  return messages;
}

inline uint64_t fingerprint_of(const io::Dataset& data) {
  return detail::DatasetAccess::rows(data).fingerprint(nullptr);
}

}  // namespace lacuna::test
