#include "models/run/stream_input.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "graph/random.h"

namespace lacuna::models {

void advance(InputMark& mark, const io::Batch& batch) {
  const auto bits = [](float number) { return uint64_t{std::bit_cast<uint32_t>(number)}; };
  const size_t rows = batch.labels.size(), width = batch.ids.size() / std::max<size_t>(1, rows);
  for (size_t row = 0; row < rows; ++row) {
    uint64_t sum = bits(batch.labels[row]) << 32 | bits(batch.weights[row]);
    for (size_t i = row * width; i < (row + 1) * width; ++i) sum += detail::mix(batch.ids[i]);
    for (int64_t i = 0; !batch.bag_ids.empty() && i < batch.bag_offsets[row + 1] - batch.bag_offsets[row]; ++i) {
      const int64_t entry = batch.bag_offsets[row] + i;
      sum += detail::mix(batch.bag_ids[entry] + (bits(batch.bag_weights[entry]) << 32));
    }
    mark.rows = detail::mix(mark.rows + sum);
    if (++mark.rows_done > kFirstRows) continue;
    mark.first_rows = mark.rows;
    if (mark.name.empty() || mark.rows_done <= kMarkedRowsOfNamed)
      mark.row_marks += fmt::format("{:04x}", mark.rows >> 48);
  }
}

StreamInput::StreamInput(const RunContext& run, const Messenger& messenger, const std::string& saved_model,
                         std::vector<std::string> paths, std::unique_ptr<io::RowStream> rows, InputMark fresh,
                         std::deque<InputMark> earlier)
    : mark(std::move(fresh)),
      run_(run),
      messenger_(messenger),
      saved_model_(saved_model),
      paths_(std::move(paths)),
      rows_(std::move(rows)),
      earlier_(std::move(earlier)) {
  std::erase_if(earlier_, [](const InputMark& saved) { return saved.rows_done == 0; });
}

std::optional<int64_t> StreamInput::look_for(int64_t count, BadRowsAre bad_rows) {
  if (excess_) count = rows_->has_pipe() ? std::min(count, rows_before_excess_ - passed_) : 0;
  if (run_.is_stopping()) rows_->stop();
  if (count <= 0 || (run_.is_stopping() && !rows_->has_pipe())) return 0;
  bool has_rows = false;
  std::exception_ptr failure;
  try {
    has_rows = rows_->peek(count, batch);
  } catch (...) {
    failure = std::current_exception();
  }
  // This comes second, because the same signal may have ended the pipe's writer in the middle of a row.
  if (run_.stop_has_just_come() || meets_too_many(count, bad_rows)) return std::nullopt;
  if (failure) std::rethrow_exception(failure);
  return has_rows ? std::optional(std::ssize(batch.labels)) : std::nullopt;
}

std::optional<int64_t> StreamInput::look_for_some(int64_t count) {
  if (!rows_->has_pipe() || run_.is_stopping() || excess_) return look_for(count);
  if (const std::optional<int64_t> ready = rows_->ready_rows(count); ready != 0) return look_for(ready.value_or(count));
  meets_too_many(1, BadRowsAre::NEW);
  return std::nullopt;
}

bool StreamInput::meets_too_many(int64_t count, BadRowsAre bad_rows) {
  // An input of nothing but bad rows must not wait for ever to be compared with the last.
  constexpr size_t kMostUndecided = 10'000;
  if (excess_) return false;
  for (io::SkippedRow& row : rows_->take_bad_rows(count)) undecided_.push_back(std::move(row));
  if (bad_rows == BadRowsAre::OLD) undecided_.clear();
  if (bad_rows == BadRowsAre::UNDECIDED && undecided_.size() < kMostUndecided) return false;
  for (; !undecided_.empty() && !excess_; undecided_.pop_front()) {
    if (bad_rows == BadRowsAre::NEW && undecided_.front().rows_before >= passed_ + count) break;
    excess_ = bad_rows_.add(undecided_.front());
    rows_before_excess_ = bad_rows == BadRowsAre::NEW ? undecided_.front().rows_before : 0;
    // The rows that are left are few, and would be lost.
    if (run_.is_stopping()) excess_.reset();
  }
  return excess_.has_value();
}

void StreamInput::skip(int64_t count) {
  rows_->skip(count);
  passed_ += count;
  learnt_ += count;
}

void StreamInput::judge() {
  if (!excess_ && !run_.is_stopping()) excess_ = bad_rows_.judge_whole_input(learnt_);
  if (excess_) throw Error(*excess_);
}

void StreamInput::tell_notes() {
  messenger_.notes(rows_->take_notes());
  bad_rows_.tell_count();
}

std::optional<bool> StreamInput::starts_as(const InputMark& saved, int64_t rows) const {
  InputMark seen{saved.name};
  advance(seen, batch);
  if (rows >= std::min(kFirstRows, saved.rows_done)) return seen.first_rows == saved.first_rows;
  const bool has_marks = !saved.row_marks.empty();
  if (has_marks && !saved.row_marks.starts_with(seen.row_marks)) return false;
  return rows < compared_ ? std::optional(has_marks) : std::nullopt;
}

bool StreamInput::catch_up() {
  // It waits no longer than it takes to see the inputs differ.
  while (!earlier_.empty() && !seen_) {
    const InputMark& saved = earlier_.front();
    if (!mark.name.empty() && rows_->has_pipe() && !run_.is_stopping() &&
        rows_->ready_rows(compared_).value_or(compared_) < compared_)
      return false;
    const std::optional<int64_t> rows = look_for(compared_, BadRowsAre::UNDECIDED);
    if (!rows) return false;
    if (*rows == 0) {
      // After an input with no rows, the next run must still know the rows of the one before.
      saved.name == mark.name ? end_catching_up(saved) : earlier_.clear();
      break;
    }
    const std::optional<bool> is_same = starts_as(saved, *rows);
    compared_ = is_same ? 1 : std::min({2 * compared_, kFirstRows, saved.rows_done});
    if (is_same == true) seen_ = InputMark{mark.name};
    if (is_same == false) earlier_.pop_front();
    has_other_rows = earlier_.empty();
  }
  return earlier_.empty() || skip_learnt_rows(earlier_.front());
}

bool StreamInput::skip_learnt_rows(const InputMark& saved) {
  constexpr int kBatchesAtOnce = 100;
  InputMark& seen = seen_.value();
  for (int turn = 0;; ++turn) {
    int64_t count = std::min(kFirstRows, saved.rows_done - seen.rows_done);
    if (!mark.name.empty() && rows_->has_pipe() && !run_.is_stopping() && count > 0) {
      count = rows_->ready_rows(count).value_or(count);
      if (count == 0) return false;
    }
    const std::optional<int64_t> rows = turn < kBatchesAtOnce ? look_for(count, BadRowsAre::OLD) : std::nullopt;
    if (!rows) return false;
    if (*rows == 0) break;
    advance(seen, batch);
    rows_->skip(*rows);
    passed_ += *rows;
  }
  if (seen.rows_done < saved.rows_done && run_.is_stopping()) {
    end_catching_up(saved);
    return true;
  }
  if (seen.rows != saved.rows)
    throw Error(fmt::format("{} starts with the rows that {} has learnt from, but {}; give only the new rows",
                            io::name_of_files(paths_), saved_model_,
                            seen.rows_done < saved.rows_done ? "ends sooner" : "goes on with others"));
  messenger_.note(fmt::format("{} has learnt from the first {} of {}, so those are skipped", saved_model_,
                              io::counted(saved.rows_done, "row"), mark.name.empty() ? "this input" : paths_[0]));
  seen.name = saved.name;
  end_catching_up(seen);
  return true;
}

void StreamInput::end_catching_up(const InputMark& reached) {
  earlier_name = reached.name;
  const std::string name = mark.name;
  mark = reached;
  mark.name = name;
  earlier_.clear();
}

}  // namespace lacuna::models
