#pragma once

#include <lacuna/models/training.h>

#include <chrono>
#include <cstdint>
#include <string>

namespace lacuna::cli {

/// An epoch's progress. On a terminal it is a bar, redrawn in place and gone when this is; elsewhere it is a line now
/// and then, if the epoch is long.
class ProgressBar {
 public:
  /// `start` is where the epoch starts, which is past its first row if a run is resumed.
  explicit ProgressBar(const models::Progress& start);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const models::Progress& progress);

 private:
  using Clock = std::chrono::steady_clock;

  std::string title_;
  int64_t first_row_;
  bool is_terminal_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point shown_{};
};

}  // namespace lacuna::cli
