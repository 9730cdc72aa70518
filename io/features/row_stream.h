// Labelled rows that a thread reads ahead, for a caller that takes them in batches of its own size.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "io/features/streaming.h"

namespace lacuna::io {

/// The schema and the rows depend neither on the number of threads nor on how a pipe delivers its bytes. Only a few
/// blocks of rows are held at a time. One thread may call the functions.
class RowStream {
 public:
  /// Waits for the first rows, and fits a keyed schema to them.
  RowStream(const std::vector<std::string>& paths, SchemaOptions options);
  RowStream(const std::vector<std::string>& paths, const Schema& schema, int threads);
  RowStream(const RowStream&) = delete;
  RowStream& operator=(const RowStream&) = delete;
  /// It does not wait for a silent pipe.
  ~RowStream();

  const Schema& schema() const { return *schema_; }
  /// How many rows the schema was fitted to, or 0 if it was given.
  int64_t fitted_rows() const { return fitted_rows_; }
  /// Returns the notes that have not been returned before.
  std::vector<std::string> take_notes();

  /// Copies the next `count` rows, without moving on. Only at the end of the input does the batch get fewer. Returns
  /// false if the rows have not arrived within a few hundredths of a second. Throws if a bad row is among them.
  bool peek(int64_t count, Batch& batch);
  /// Moves past rows that `peek` has given.
  void skip(int64_t count);

 private:
  void start(const std::vector<std::string>& paths, Stream stream);
  /// Waits until the caller needs more rows, and passes these on.
  void hand_over(std::vector<Batch>& blocks);

  std::atomic<bool> stop_ = false;
  std::optional<Source> first_source_;
  std::optional<Schema> schema_;
  int64_t fitted_rows_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Batch> blocks_;
  /// The first block's rows that have been skipped, and the rows in all the blocks that have not.
  int64_t skipped_ = 0;
  int64_t held_ = 0;
  int64_t wanted_ = 0;
  bool has_ended_ = false;
  std::exception_ptr error_;
  std::vector<std::string> notes_;

  std::thread reader_;
};

}  // namespace lacuna::io
