#include "progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "console.h"

namespace lacuna::cli {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

size_t terminal_width() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// A line that wrapped could not be redrawn, so it is cut short.
void redraw(const std::string& line) { draw_progress(std::string(kClearLine) + line.substr(0, terminal_width() - 1)); }

}  // namespace

ProgressBar::ProgressBar(const models::Progress& start)
    : title_(start.rows == 0 ? "stream" : fmt::format("{}epoch {}", start.is_trial ? "trial " : "", start.epoch)),
      first_row_(start.rows_done),
      is_terminal_(::isatty(STDERR_FILENO) != 0) {
  if (!is_terminal_) shown_ = began_;
}

ProgressBar::~ProgressBar() {
  if (is_terminal_) draw_progress(kClearLine);
}

void ProgressBar::show(const models::Progress& progress) {
  const Clock::time_point now = Clock::now();
  if (now - shown_ < std::chrono::milliseconds(is_terminal_ ? 100 : 10'000)) return;
  shown_ = now;
  const double rate =
      static_cast<double>(progress.rows_done - first_row_) / std::chrono::duration<double>(now - began_).count();
  if (progress.rows == 0) {
    const std::string line =
        fmt::format("  {} at {} rows  {:.0f} rows/s  loss {:.4f}", title_, progress.rows_done, rate, progress.loss);
    return is_terminal_ ? redraw(line) : print_progress(line);
  }
  const double part = static_cast<double>(progress.rows_done) / static_cast<double>(progress.rows);
  const auto left = std::llround((1 - part) * static_cast<double>(progress.rows) / rate);
  const std::string figures = fmt::format("{:3.0f}%  {:.0f} rows/s  loss {:.4f}  {}:{:02} left", 100 * part, rate,
                                          progress.loss, left / 60, left % 60);
  if (!is_terminal_) return print_progress(fmt::format("  {} at {}", title_, figures));
  constexpr int kBarWidth = 14;
  redraw(fmt::format("  {} [{:<{}}] {}", title_, std::string(static_cast<size_t>(part * kBarWidth), '#'), kBarWidth,
                     figures));
}

}  // namespace lacuna::cli
