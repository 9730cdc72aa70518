#include "io/text/column_guess.h"

#include <algorithm>

#include "io/text/cell_values.h"

namespace lacuna::io {
namespace {

/// True for 1.5 and 1e-3, and also for $1,234.50 and 12,5 %, which are amounts though they cannot be read.
/// False for dates, times, versions and addresses, and for 12e4, which is as likely to be a hexadecimal id.
bool looks_real(std::string_view text) {
  if (to_number(text)) return text.find_first_of(".,+-", 1) != text.npos || text[0] == '.' || text[0] == ',';
  const auto is_foreign = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           std::string_view("/:|_").find(letter) != std::string_view::npos;
  };
  const size_t mark = text.find_last_of(".,");
  if (mark == text.npos || mark == 0 || mark + 1 == text.size() || text.find(text[mark]) != mark) return false;
  return is_whole_number(text.substr(mark - 1, 1)) && is_whole_number(text.substr(mark + 1, 1)) &&
         std::ranges::none_of(text, is_foreign);
}

}  // namespace

void ContentGuess::see(std::string_view text) {
  if (is_missing(text)) return;
  std::forward_list<std::string> spare;
  if (by_value_) text = plain_spelling(text, spare);
  if (is_whole_number(text)) {
    ++whole_;
    return;
  }
  ++(looks_real(text) ? real_ : other_);
  for (size_t order = 0; by_value_ && order < dates_.size(); ++order)
    dates_[order] += to_seconds(text, static_cast<DateOrder>(order)) ? 1 : 0;
}

Content ContentGuess::content() const {
  // A few stray cells must not turn amounts into categories.
  const bool is_mostly_numbers = whole_ + real_ >= 3 * other_;
  if (real_ > 0 && is_mostly_numbers) return Content::REAL_NUMBERS;
  return other_ == 0 || (by_value_ && is_mostly_numbers) ? Content::WHOLE_NUMBERS : Content::TEXT;
}

std::optional<DateOrder> ContentGuess::date_order() const {
  const auto* const best = std::ranges::max_element(dates_);
  const auto order = static_cast<DateOrder>(best - dates_.begin());
  const bool is_ambiguous = order != DateOrder::YEAR_FIRST && dates_[1] == dates_[2];
  if (*best == 0 || is_ambiguous || 4 * *best < 3 * (whole_ + real_ + other_)) return std::nullopt;
  return order;
}

}  // namespace lacuna::io
