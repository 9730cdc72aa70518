#include "tools/cli/progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "tools/cli/console.h"

namespace lacuna::cli {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(std::string title, int64_t total_rows)
    : title_(std::move(title)), total_(total_rows), is_terminal_(::isatty(STDERR_FILENO) != 0) {
  if (!is_terminal_) shown_ = began_;
}

ProgressBar::~ProgressBar() {
  if (is_terminal_) write_progress(kClearLine);
}

void ProgressBar::advance(int64_t rows, double mean_loss) {
  done_ += rows;
  const Clock::time_point now = Clock::now();
  if (now - shown_ < std::chrono::milliseconds(is_terminal_ ? 100 : 10'000)) return;
  shown_ = now;
  const double rate = static_cast<double>(done_) / std::chrono::duration<double>(now - began_).count();
  const double part = std::min(1.0, static_cast<double>(skipped_ + done_) / static_cast<double>(total_));
  const auto left = std::llround((1 - part) * static_cast<double>(total_) / rate);
  const std::string figures = fmt::format("{:3.0f}%  {:.0f} rows/s  loss {:.4f}  {}:{:02} left", 100 * part, rate,
                                          mean_loss, left / 60, left % 60);
  if (!is_terminal_) return print_progress(fmt::format("  {} at {}", title_, figures));
  constexpr int kBarWidth = 14;
  const std::string line = fmt::format("  {} [{:<{}}] {}", title_,
                                       std::string(static_cast<size_t>(part * kBarWidth), '#'), kBarWidth, figures);
  // A line that wrapped could not be redrawn.
  write_progress(std::string(kClearLine) + line.substr(0, terminal_width() - 1));
}

}  // namespace lacuna::cli
