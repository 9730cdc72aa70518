// Labelled rows that a thread reads ahead, for a caller that takes them in batches of its own size.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "io/parse/block_pipeline.h"
#include "io/parse/row_sieve.h"
#include "io/rows/reading.h"

namespace lacuna::io {

/// A bad row that a RowStream has left out.
struct SkippedRow {
  /// How many good rows come before it.
  int64_t rows_before = 0;
  /// The file, the line and the cause.
  std::string message{};
};

/// The schema and the rows depend neither on the number of threads nor on how a pipe delivers its bytes. Only a few
/// blocks of rows are held at a time. One thread may call the functions.
class RowStream {
 public:
  /// Call `fit_schema` or `use_schema` before `start`. The other two constructors do that.
  RowStream(const std::vector<std::string>& paths, int threads);
  RowStream(const std::vector<std::string>& paths, const SchemaOptions& options,
            const std::function<bool()>& should_stop, const ReviseOptions& revise = {});
  RowStream(const std::vector<std::string>& paths, const Schema& schema, int threads);
  RowStream(const RowStream&) = delete;
  RowStream& operator=(const RowStream&) = delete;
  /// It does not wait for a silent pipe.
  ~RowStream();

  /// Whether the first file has anything in it. Nothing if its first rows have not come in a few hundredths of a
  /// second.
  std::optional<bool> has_first_rows();
  /// Waits for the first rows, and fits a keyed schema to them. Meanwhile it calls `should_stop` now and then. If that
  /// returns true, a pipe is stopped, and the rows that have come are the first rows.
  void fit_schema(SchemaOptions options, const std::function<bool()>& should_stop, const ReviseOptions& revise);
  void use_schema(const Schema& schema);
  bool has_schema() const { return schema_.has_value(); }
  const Schema& schema() const { return *schema_; }
  /// The rows that the schema was fitted to, if it was not given. `peek` gives them too.
  const Batch& first_rows() const { return first_rows_; }
  /// True if some of the input can be read only once.
  bool has_pipe() const { return has_pipe_; }

  /// Call it before `start`. A file without even a header then has no rows, and is no error.
  void allow_empty_files() { allows_empty_files_ = true; }
  /// Starts to read ahead. Call it once, before `peek`.
  void start(const RowLimits& limits);
  /// Takes nothing more from the input, which then ends with the last whole line that has been taken.
  void stop();

  /// Copies the next `count` good rows, without moving on. Only at the end of the input does the batch get fewer.
  /// Returns false if the rows have not arrived within a few hundredths of a second. If reading has failed, it throws
  /// in place of giving a short batch. With a pipe, it gives that batch first.
  /// The keys leave out the schema's zooms, so that they never change. `amounts` has those of its `ranged_slots`.
  bool peek(int64_t count, Batch& batch);
  /// Moves past rows that `peek` has given.
  void skip(int64_t count);
  /// Removes the bad rows that are known to come before the last of the next `count` good ones. Reading pauses while
  /// too many have not been taken.
  std::vector<SkippedRow> take_bad_rows(int64_t count);
  /// How many of the next `count` rows `peek` could give at once. Nothing if no more will come.
  std::optional<int64_t> ready_rows(int64_t count);
  /// The first label that `peek` gives may be a class that came late. These are all, in the order in which they came.
  std::vector<std::string> classes();
  /// Returns the notes on what has been read so far, except for those that have been returned before.
  std::vector<std::string> take_notes();

 private:
  /// Opens the first file, and gives `block` its first rows.
  SchemaPlan read_top(SchemaOptions& options, bool will_be_revised, RawBlock& block);
  Source& open_first();
  void fit_to(SchemaPlan plan, ParsedBlock& block, const SchemaOptions& options);
  void read_files(RowLimits limits);
  void read_file(Source& source, const FileLayout& layout, const std::string& path, RowLimits& limits,
                 LabelFinisher& labels);
  /// Waits until the caller needs more rows, and passes the block's on.
  void hand_over(const ParsedBlock& block, const Classes& classes);
  /// Replaces the notes on the file that is being read.
  void set_file_notes(std::vector<std::string> notes, bool are_final);

  const std::vector<std::string> paths_;
  const int threads_;
  const bool has_pipe_;
  std::atomic<bool> stop_ = false;
  /// The first file if it was opened before `start`, and its header, if the schema was fitted to that file.
  std::optional<Source> first_source_;
  std::optional<CsvHead> first_head_;
  bool is_fitted_ = false;
  bool allows_empty_files_ = false;
  std::shared_future<bool> has_first_rows_;
  std::optional<Schema> schema_;
  Batch first_rows_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Batch> blocks_;
  std::deque<SkippedRow> bad_rows_;
  std::vector<std::string> classes_;
  /// The first block's rows that have been skipped, and the rows in all the blocks that have not.
  int64_t skipped_ = 0;
  int64_t held_ = 0;
  int64_t wanted_ = 0;
  /// How many good rows have been read.
  int64_t rows_read_ = 0;
  /// True if the latest of those has no line end.
  bool may_be_cut_ = false;
  bool has_ended_ = false;
  bool is_abandoned_ = false;
  std::exception_ptr error_;
  /// The notes that will not change, those on the file that is being read, and the latter as they were last taken.
  std::vector<std::string> notes_;
  std::vector<std::string> file_notes_;
  std::vector<std::string> taken_notes_;

  std::thread reader_;
};

}  // namespace lacuna::io
