#include "models/run/bad_rows.h"

#include <algorithm>
#include <utility>

namespace lacuna::models {
namespace {

constexpr int64_t kRecentRows = 10'000;
/// A shorter input is judged as if it had this many rows.
constexpr int64_t kFewestJudgedRows = 1'000;
/// After this many, a bad row is named only if none has been for a while.
constexpr int64_t kAlwaysNamed = 20;
constexpr std::chrono::seconds kBetweenNames(1);

}  // namespace

std::optional<std::string> BadRows::add(const io::SkippedRow& row) {
  recent_.push_back(row.rows_before + count_++);
  while (recent_.front() + kRecentRows <= recent_.back()) recent_.pop_front();
  latest_ = row.message;
  if (static_cast<double>(recent_.size()) > largest_share_ * kRecentRows) return excess(kRecentRows);
  if (named_ >= kAlwaysNamed && Clock::now() - named_at_ < kBetweenNames) return std::nullopt;
  messenger_.note("skipped a bad row: " + row.message);
  if (++named_ == kAlwaysNamed) messenger_.note("from now on, at most one bad row is named in a second");
  named_at_ = Clock::now();
  return std::nullopt;
}

std::optional<std::string> BadRows::judge_whole_input(int64_t good_rows) const {
  const int64_t rows = good_rows + count_;
  const auto judged = static_cast<double>(good_rows == 0 ? rows : std::max(rows, kFewestJudgedRows));
  if (rows >= kRecentRows || static_cast<double>(count_) <= largest_share_ * judged) return std::nullopt;
  return excess(rows);
}

std::string BadRows::excess(int64_t rows) const {
  return fmt::format(
      "{}; that makes {} among {} recent ones, and {{.max_bad_share}} is {}; mend the input, or raise that share (1 "
      "skips every bad row)",
      latest_, io::counted(std::ssize(recent_), "bad row"), rows, largest_share_);
}

void BadRows::tell_count() {
  if (std::exchange(told_count_, count_) < count_) messenger_.note(io::counted(count_, "bad row") + " so far");
}

}  // namespace lacuna::models
