#include "io/text/dates.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <span>
#include <utility>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr int kNone = -1;
constexpr auto kMonthNames =
    std::to_array<std::string_view>({"january", "february", "march", "april", "may", "june", "july", "august",
                                     "september", "october", "november", "december"});
constexpr auto kWeekdayNames =
    std::to_array<std::string_view>({"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"});

/// Takes from `fewest` to `most` digits off the front of the text. Returns their number, or kNone.
int take_digits(std::string_view& text, size_t fewest, size_t most) {
  size_t length = 0;
  int number = 0;
  for (; length < std::min(text.size(), most) && is_digit(text[length]); ++length)
    number = 10 * number + (text[length] - '0');
  if (length < fewest) return kNone;
  text.remove_prefix(length);
  return number;
}

bool take_one_of(std::string_view& text, std::string_view letters) {
  if (text.empty() || std::ranges::count(letters, text[0]) == 0) return false;
  text.remove_prefix(1);
  return true;
}

/// Takes one of the names, or three letters or more of it. Returns its position counted from 1, or kNone.
int take_name(std::string_view& text, std::span<const std::string_view> names) {
  const auto is_letter = [](char letter) { return (letter | ' ') >= 'a' && (letter | ' ') <= 'z'; };
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, is_letter));
  const auto found = std::ranges::find_if(names, [&](std::string_view name) {
    return word.size() >= 3 && (word[0] | ' ') == name[0] && is_one_of(word, {name.substr(0, word.size())});
  });
  if (found == names.end()) return kNone;
  text.remove_prefix(word.size());
  return static_cast<int>(found - names.begin()) + 1;
}

struct DateParts {
  DateText::Form form;
  int year;
  int month;
  int day;
  bool has_short_year = false;
};

/// Two digits are read as strptime reads them.
int take_short_year(std::string_view& text) {
  const int digits = take_digits(text, 2, 2);
  return digits == kNone ? kNone : digits + (digits < 69 ? 2000 : 1900);
}

/// 31 Jan 2025, 31-Jan-25, 31JAN2025, 2025-Jan-31 or January 31, 2025. A weekday may come first.
DateParts take_named_date(std::string_view& text) {
  const auto skip_marks = [&] {
    while (take_one_of(text, " ,-/.")) {
    }
  };
  if (take_name(text, kWeekdayNames) != kNone) skip_marks();
  const int first = take_digits(text, 1, 4);
  if (first != kNone) skip_marks();
  const int month = take_name(text, kMonthNames);
  skip_marks();
  if (first > 31) return {DateText::Form::NAMED, first < 1000 ? kNone : first, month, take_digits(text, 1, 2)};
  const int day = first != kNone ? first : take_digits(text, 1, 2);
  // May 2025 has no day.
  if (first == kNone && !take_one_of(text, " ,-/.")) return {DateText::Form::NONE, kNone, kNone, kNone};
  skip_marks();
  const int year = take_digits(text, 4, 4);
  return {DateText::Form::NAMED, year == kNone ? take_short_year(text) : year, month, day};
}

bool is_compact(std::string_view text) {
  return text.size() >= 15 && text[8] == 'T' && std::ranges::all_of(text.substr(0, 8), is_digit);
}

/// If the form needs an order, the day is the first part.
DateParts take_date(std::string_view& text) {
  if (is_compact(text))
    return {DateText::Form::COMPACT, take_digits(text, 4, 4), take_digits(text, 2, 2), take_digits(text, 2, 2)};
  std::string_view rest = text;
  const int first = take_digits(rest, 1, 4);
  const bool starts_with_year = text.size() - rest.size() == 4, is_dotted = rest.starts_with('.');
  const auto take_part = [&](size_t fewest, size_t most) {
    return take_one_of(rest, "-/.") ? take_digits(rest, fewest, most) : kNone;
  };
  const int second = take_part(1, 2);
  if (std::min(first, second) < 0) return take_named_date(text);
  // 1.2.10 is more likely a version, and 1-2-10 a code.
  const bool may_have_short_year = rest.starts_with('/') || (text.size() - rest.size() == 5 && !rest.empty());
  const int third = starts_with_year ? take_part(1, 2) : take_part(4, 4);
  const int year = third == kNone && may_have_short_year && !starts_with_year ? take_short_year(rest) : third;
  text = rest;
  if (starts_with_year) return {DateText::Form::YEAR_FIRST, first, second, third};
  return {is_dotted ? DateText::Form::DOTTED : DateText::Form::NUMERIC, year, second, first, year != third};
}

std::optional<int64_t> start_of_day(int year, int month, int day) {
  if (std::min({year, month, day}) < 0 || std::max(month, day) > 31) return std::nullopt;
  const std::chrono::year_month_day date = std::chrono::year(year) / month / day;
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_seconds(std::chrono::sys_days(date)).time_since_epoch().count();
}

/// Takes the name of a zone off the end of the text. Returns the seconds that the zone is ahead of UTC.
std::optional<int> take_named_zone(std::string_view& text) {
  // Those of North America are as in RFC 5322.
  constexpr auto kZones = std::to_array<std::pair<std::string_view, int>>({{" EST", -5},
                                                                           {" EDT", -4},
                                                                           {" CST", -6},
                                                                           {" CDT", -5},
                                                                           {" MST", -7},
                                                                           {" MDT", -6},
                                                                           {" PST", -8},
                                                                           {" PDT", -7},
                                                                           {" CET", 1},
                                                                           {" CEST", 2}});
  if (!text.ends_with('T')) return std::nullopt;
  for (const auto& [name, hours] : kZones) {
    if (!text.ends_with(name)) continue;
    text.remove_suffix(name.size());
    return hours * 3600;
  }
  return std::nullopt;
}

/// The seconds that a zone is ahead of UTC.
std::optional<int> zone_of(std::string_view text) {
  if (text.empty() || is_one_of(text, {"z", "utc", "gmt"})) return 0;
  const int sign = text[0] == '-' ? -1 : 1;
  const int hours = take_one_of(text, "+-") ? take_digits(text, 2, 2) : kNone;
  take_one_of(text, ":");
  const int minutes = text.empty() ? 0 : take_digits(text, 2, 2);
  if (std::min(hours, minutes) < 0 || !text.empty()) return std::nullopt;
  return sign * (hours * 60 + minutes) * 60;
}

std::optional<int64_t> time_of(std::string_view text, bool has_colons, int64_t& nanoseconds) {
  int hours = take_digits(text, 1, 2);
  const int minutes = take_one_of(text, ":") || !has_colons ? take_digits(text, 2, 2) : kNone;
  const int seconds = take_one_of(text, ":") || !has_colons ? take_digits(text, 2, 2) : 0;
  if (std::min({hours, minutes, seconds}) < 0 || minutes > 59 || seconds > 60) return std::nullopt;
  if (take_one_of(text, ".,")) {
    const size_t before = text.size();
    nanoseconds = take_digits(text, 0, 9);
    for (size_t digits = before - text.size(); digits < 9; ++digits) nanoseconds *= 10;
  }
  text = trim(text);
  if (is_one_of(text, {"am", "pm"})) hours = hours % 12 + (is_one_of(std::exchange(text, ""), {"pm"}) ? 12 : 0);
  const std::optional<int> zone = zone_of(text);
  if (!zone) return std::nullopt;
  return (hours * 60 + minutes) * 60 + seconds - *zone;
}

}  // namespace

DateText::DateText(std::string_view text) {
  if (std::ranges::count(text.substr(0, 3), ':') > 0) {
    day_first = month_first = time_of(text, true, nanoseconds);
    if (day_first) form = Form::TIME;
    return;
  }
  const DateParts date = take_date(text);
  if (std::min({date.year, date.month, date.day}) < 0) return;
  const std::optional<int> zone = take_named_zone(text);
  has_short_year = date.has_short_year;
  is_informal = zone || text.starts_with(", ");
  if (text.starts_with(", ")) text.remove_prefix(1);
  // A web server's log has 31/Jan/2025:14:30:00.
  const std::optional<int64_t> time = text.empty() ? 0
                                      : take_one_of(text, date.form == Form::NAMED ? " T:" : " T")
                                          ? time_of(text, date.form != Form::COMPACT, nanoseconds)
                                          : std::nullopt;
  if (!time) return;
  const auto reading = [&](int month, int day) {
    const std::optional<int64_t> start = start_of_day(date.year, month, day);
    return start ? std::optional(*start + *time - zone.value_or(0)) : std::nullopt;
  };
  form = date.form;
  day_first = reading(date.month, date.day);
  month_first = needs_order() ? reading(date.day, date.month) : day_first;
  if (!day_first && !month_first) form = Form::NONE;
}

std::optional<int64_t> DateText::seconds(DateOrder order) const {
  if (order != DateOrder::UNKNOWN) return order == DateOrder::DAY_FIRST ? day_first : month_first;
  if (!day_first) return month_first;
  if (has_short_year) return std::nullopt;
  return form == Form::DOTTED || !month_first || day_first == month_first ? day_first : std::nullopt;
}

bool may_be_date(std::string_view text) {
  if (text.size() < 8) return false;
  const auto is_mark = [](char letter) { return letter < '0'; };
  if (is_digit(text[0])) return std::ranges::any_of(text.substr(1, 4), is_mark) || text.size() == 9 || is_compact(text);
  // The longest name, Wednesday or September, has nine letters.
  return std::ranges::count(text.substr(3, 8), ' ') > 0 &&
         (take_name(text, kMonthNames) != kNone || take_name(text, kWeekdayNames) != kNone);
}

}  // namespace lacuna::io
