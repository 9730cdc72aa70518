#include "io/text/dates.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr int kNoDigits = -1;

/// Takes from `fewest` to `most` digits off the front of the text. Returns their number, or kNoDigits.
int take_digits(std::string_view& text, size_t fewest, size_t most) {
  const size_t length = std::min({text.find_first_not_of("0123456789"), text.size(), most});
  if (length < fewest) return kNoDigits;
  return parse<int>(std::exchange(text, text.substr(length)).substr(0, length)).value_or(kNoDigits);
}

bool take_one_of(std::string_view& text, std::string_view letters) {
  if (text.empty() || letters.find(text[0]) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

std::optional<double> take_date(std::string_view& text, DateOrder order) {
  const bool starts_with_year = text.find_first_of("-/.") == 4;
  if (!starts_with_year && order == DateOrder::YEAR_FIRST) return std::nullopt;
  const auto take_part = [&](size_t fewest, size_t most) {
    return take_one_of(text, "-/.") ? take_digits(text, fewest, most) : kNoDigits;
  };
  const int first = take_digits(text, 1, 4), second = take_part(1, 2),
            third = starts_with_year ? take_part(1, 2) : take_part(4, 4);
  if (std::min({first, second, third}) < 0 || (!starts_with_year && first > 31)) return std::nullopt;
  using namespace std::chrono;
  const year_month_day date = starts_with_year                ? year(first) / second / third
                              : order == DateOrder::DAY_FIRST ? year(third) / second / first
                                                              : year(third) / first / second;
  if (!date.ok()) return std::nullopt;
  return duration<double>(sys_days(date).time_since_epoch()).count();
}

/// The seconds that a zone is ahead of UTC.
std::optional<double> zone_of(std::string_view text) {
  if (is_one_of(text, {"", "z", "utc", "gmt"})) return 0;
  const int sign = text[0] == '-' ? -1 : 1;
  const int hours = take_one_of(text, "+-") ? take_digits(text, 2, 2) : kNoDigits;
  take_one_of(text, ":");
  const int minutes = text.empty() ? 0 : take_digits(text, 2, 2);
  if (std::min(hours, minutes) < 0 || !text.empty()) return std::nullopt;
  return sign * (hours * 60 + minutes) * 60;
}

std::optional<double> time_of(std::string_view text) {
  int hours = take_digits(text, 1, 2);
  const int minutes = take_one_of(text, ":") ? take_digits(text, 2, 2) : kNoDigits;
  const int seconds = take_one_of(text, ":") ? take_digits(text, 2, 2) : 0;
  if (std::min({hours, minutes, seconds}) < 0 || minutes > 59 || seconds > 60) return std::nullopt;
  if (take_one_of(text, ".,")) take_digits(text, 1, 9);
  text = trim(text);
  if (is_one_of(text, {"am", "pm"})) hours = hours % 12 + (is_one_of(std::exchange(text, ""), {"pm"}) ? 12 : 0);
  const std::optional<double> zone = zone_of(text);
  if (!zone) return std::nullopt;
  return (hours * 60 + minutes) * 60 + seconds - *zone;
}

}  // namespace

std::optional<double> to_seconds(std::string_view text, DateOrder order) {
  if (text.substr(0, 3).find(':') != std::string_view::npos) return time_of(text);
  const std::optional<double> date = take_date(text, order);
  if (!date || text.empty()) return date;
  const std::optional<double> time = take_one_of(text, " T") ? time_of(text) : std::nullopt;
  return time ? std::optional(*date + *time) : std::nullopt;
}

}  // namespace lacuna::io
