#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace lacuna::cli {

/// An epoch's progress. On a terminal it is a bar, redrawn in place and gone when this is; elsewhere it is a line now
/// and then, if the epoch is long.
class ProgressBar {
 public:
  ProgressBar(std::string title, int64_t total_rows);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Rows that an earlier run did.
  void skip(int64_t rows) { skipped_ += rows; }
  void advance(int64_t rows, double mean_loss);

 private:
  using Clock = std::chrono::steady_clock;

  std::string title_;
  int64_t total_;
  int64_t skipped_ = 0;
  int64_t done_ = 0;
  bool is_terminal_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point shown_{};
};

}  // namespace lacuna::cli
