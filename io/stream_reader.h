// Batches of labelled rows from files or a pipe, as they arrive, for a training loop of your own. See
// docs/streaming.md.
#pragma once

#include <lacuna/io/dataset.h>

#include <memory>
#include <string>
#include <vector>

namespace lacuna::io {

class RowStream;

/// Reads each row once, on a thread of its own, in bounded memory. The batches' ids are keys, for keyed tables.
class StreamReader {
 public:
  /// Waits for the first 10,000 lines, and fits a keyed schema to them.
  StreamReader(const std::vector<std::string>& paths, const SchemaOptions& options);
  /// Takes the schema of an earlier StreamReader.
  StreamReader(const std::vector<std::string>& paths, const Schema& schema, int threads = 0);

  const Schema& schema() const;
  /// Waits for the next `count` rows. Only the last batch has fewer, and after it this returns false. A bad row throws
  /// an Error that names it, and the next call goes on without that row. A class that the schema lacks gets the next
  /// free number.
  bool next(int64_t count, Batch& batch);
  /// Lines for the user about what was skipped or guessed since the last call.
  std::vector<std::string> take_notes();

 private:
  std::shared_ptr<RowStream> rows_;
  /// The messages of bad rows that are yet to be thrown, the first one last.
  std::vector<std::string> bad_rows_;
};

}  // namespace lacuna::io
