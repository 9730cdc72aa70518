// One input of a stream: its rows in batches, its bad rows, and getting past the rows that a saved run has learnt.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/rows/row_stream.h"
#include "models/run/bad_rows.h"
#include "models/run/batch_source.h"

namespace lacuna::models {

/// A resumed run takes its input for the saved run's if so many rows at the start are the same.
inline constexpr int64_t kFirstRows = 1'000;
/// A job may have thousands of inputs with names, and each save holds all their marks.
inline constexpr int64_t kMarkedRowsOfNamed = 16;

/// Counts the batch's rows as done, and adds them to the fingerprints. How rows are cut into batches makes no
/// difference.
void advance(InputMark& mark, const io::Batch& batch);

class StreamInput {
 public:
  /// `rows` must have been started. `earlier` says how far the saved run came in each input that may be this one.
  StreamInput(const RunContext& run, const Messenger& messenger, const std::string& saved_model,
              std::vector<std::string> paths, std::unique_ptr<io::RowStream> rows, InputMark fresh,
              std::deque<InputMark> earlier);

  /// Returns false while there may be more rows to skip. Each call takes a fraction of a second at most. Throws if the
  /// input starts as an earlier one, and then differs.
  bool catch_up();
  /// After that: where the input stands, and the name under which the saved run knew it, if it did.
  InputMark mark;
  std::optional<std::string> earlier_name{};
  /// True if it has rows, and those are not the saved run's.
  bool has_other_rows = false;

  /// Fills `batch` with the next rows, and returns their number, or nothing if they have yet to arrive. Once the run
  /// must stop, it gives only the rows that could not be read again: those that have been taken from a pipe.
  std::optional<int64_t> look_for(int64_t count) { return look_for(count, BadRowsAre::NEW); }
  /// Like `look_for`, but a pipe gives what it has, without waiting.
  std::optional<int64_t> look_for_some(int64_t count);
  io::Batch batch;
  /// Moves past rows that have been learnt.
  void skip(int64_t count);
  /// Call it when no rows are left. Throws if there were too many bad ones.
  void judge();

  io::RowStream& rows() const { return *rows_; }
  /// Whether a short batch is short for good.
  bool has_ended() const { return !rows_->has_pipe() || run_.is_stopping() || excess_ || !rows_->ready_rows(0); }
  int64_t bad_rows() const { return bad_rows_.count(); }
  void tell_notes();

 private:
  /// Bad rows among those that the saved run has learnt from are OLD, and are not counted again.
  enum class BadRowsAre { NEW, OLD, UNDECIDED };

  std::optional<int64_t> look_for(int64_t count, BadRowsAre bad_rows);
  /// Deals with the bad rows among the next `count` good ones. Returns true if one of them is one too many.
  bool meets_too_many(int64_t count, BadRowsAre bad_rows);
  /// Compares the `rows` in the batch with the start of an earlier input. Nothing if it takes more to tell.
  std::optional<bool> starts_as(const InputMark& saved, int64_t rows) const;
  bool skip_learnt_rows(const InputMark& saved);
  void end_catching_up(const InputMark& reached);

  const RunContext& run_;
  const Messenger& messenger_;
  const std::string saved_model_;
  const std::vector<std::string> paths_;
  std::unique_ptr<io::RowStream> rows_;

  std::deque<InputMark> earlier_;
  /// How many rows are compared with the first of those, and how far it has been skipped once it is known to be this.
  int64_t compared_ = 1;
  std::optional<InputMark> seen_;

  /// The good rows that have been passed, and those of them that this run has learnt.
  int64_t passed_ = 0;
  int64_t learnt_ = 0;
  BadRows bad_rows_{run_.options.max_bad_share.value_or(kDefaultMaxBadShare), messenger_};
  /// Bad rows that have been read, and are yet to be counted or dropped.
  std::deque<io::SkippedRow> undecided_;
  /// Set once there are too many bad rows: the message, and how many good rows come before the last of them.
  std::optional<std::string> excess_;
  int64_t rows_before_excess_ = 0;
};

}  // namespace lacuna::models
