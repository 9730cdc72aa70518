// What a stream does about the bad rows that it skips.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "io/rows/row_stream.h"
#include "models/run/messages.h"

namespace lacuna::models {

/// Counts bad rows, names as many as a log can bear, and says when there are too many.
class BadRows {
 public:
  BadRows(double largest_share, const Messenger& messenger) : largest_share_(largest_share), messenger_(messenger) {}

  int64_t count() const { return count_; }
  /// Returns a reason to stop, if this row is one too many.
  std::optional<std::string> add(const io::SkippedRow& row);
  /// An input may end before its bad rows have come to too many for `add`. Returns a reason to fail if they are still
  /// too large a share.
  std::optional<std::string> judge_whole_input(int64_t good_rows) const;
  /// Gives the count in a note, if it has changed.
  void tell_count();

 private:
  using Clock = std::chrono::steady_clock;

  std::string excess(int64_t rows) const;

  double largest_share_;
  const Messenger& messenger_;
  int64_t count_ = 0;
  int64_t told_count_ = 0;
  /// The positions of the recent bad rows among all the rows.
  std::deque<int64_t> recent_;
  std::string latest_;
  int64_t named_ = 0;
  Clock::time_point named_at_;
};

}  // namespace lacuna::models
