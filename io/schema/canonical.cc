#include "io/schema/canonical.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <optional>

#include "io/tables/value_text.h"
#include "io/text/cell_values.h"

namespace lacuna::io {
namespace {

using Holds = ValueRules::Holds;
using Spare = std::forward_list<std::string>;

/// Copies a text to where it stays as long as `spare`.
std::string_view keep(std::string_view text, Spare& spare) {
  constexpr size_t kChunkBytes = 1 << 10;
  if (spare.empty() || spare.front().capacity() - spare.front().size() < text.size())
    spare.emplace_front().reserve(std::max(kChunkBytes, text.size()));
  return std::string_view(spare.front().append(text)).substr(spare.front().size() - text.size());
}

/// A cell has been trimmed, but not of the narrow and the figure space, which spreadsheets put beside numbers.
std::string_view without_spaces(std::string_view text) {
  for (size_t before = 0;
       before != text.size() && !text.empty() && static_cast<signed char>(text[0] | text.back()) < 0;) {
    before = text.size();
    for (const std::string_view space : {"\xE2\x80\xAF", "\xE2\x80\x87"}) {
      if (text.starts_with(space)) text = trim(text.substr(space.size()));
      if (text.ends_with(space)) text = trim(text.substr(0, text.size() - space.size()));
    }
  }
  return text;
}

/// The text in ASCII, if it is a number whose digits have the full width of Chinese and Japanese text.
std::optional<std::string> narrowed_number(std::string_view text) {
  constexpr std::string_view kWideLead = "\xEF\xBC";
  constexpr int kAboveAscii = 0x60;
  std::string narrow;
  for (; text.size() > 2 && text.starts_with(kWideLead); text.remove_prefix(3))
    narrow += static_cast<char>(static_cast<unsigned char>(text[2]) - kAboveAscii);
  return text.empty() && to_number(narrow) && is_digit(narrow.back()) ? std::optional(narrow) : std::nullopt;
}

std::optional<bool> truth_in(std::string_view text) {
  if (text.size() > 5 || !is_one_of(text, {"true", "false"})) return std::nullopt;
  return text.size() == 4;
}

/// The parts of a text such as -12.50e+3. The digits are moved and never parsed, since a double would lose some.
struct Decimal {
  explicit Decimal(std::string_view text) {
    const auto take = [&](char one, char other) {
      const char letter = !text.empty() && (text[0] == one || text[0] == other) ? text[0] : '\0';
      text.remove_prefix(letter != 0 ? 1 : 0);
      return letter;
    };
    const auto take_digits = [&] {
      const std::string_view digits(text.begin(), std::ranges::find_if_not(text, is_digit));
      text.remove_prefix(digits.size());
      return digits;
    };
    sign = take('-', '+');
    whole = take_digits();
    mark = take('.', ',');
    fraction = take_digits();
    is_number = !whole.empty() || !fraction.empty();
    if (is_number && take('e', 'E') != 0) {
      const char exponent_sign = take('-', '+');
      const std::string_view digits = take_digits();
      // 12e4 is as likely to be a hexadecimal id.
      is_number = (exponent_sign != 0 || mark != 0) && !digits.empty() && digits.size() <= 3;
      exponent = parse<int>(digits).value_or(0) * (exponent_sign == '-' ? -1 : 1);
    }
    is_number = is_number && text.empty();
    fraction = fraction.substr(0, fraction.find_last_not_of('0') + 1);
  }

  /// With no exponent, no plus, and no zero at the end of a fraction.
  std::string plain() const {
    std::string digits = std::string(whole).append(fraction);
    int64_t point = std::ssize(whole) + exponent.value_or(0);
    digits.insert(0, std::max<int64_t>(0, 1 - point), '0');
    point = std::max<int64_t>(1, point);
    digits.resize(std::max<size_t>(point, digits.find_last_not_of('0') + 1), '0');
    if (std::ssize(digits) > point) digits.insert(point, 1, '.');
    if (exponent) digits.erase(0, std::min<size_t>(point - 1, digits.find_first_not_of('0')));
    return sign == '-' && digits != "0" ? '-' + digits : digits;
  }

  bool is_number = false;
  char sign = 0;
  char mark = 0;
  std::string_view whole;
  std::string_view fraction;
  std::optional<int> exponent;
};

std::string_view number_text(std::string_view text, const Decimal& number, const ValueRules& rules, Spare& spare) {
  if (number.mark != 0 && (rules.keeps_decimals || (number.mark == ',' && may_group_thousands(text)))) return text;
  const bool is_id = rules.holds == Holds::IDS;
  // A telephone number starts with a plus.
  if (is_id && (number.sign == '+' || (!number.exponent && !number.fraction.empty()))) return text;
  const bool is_cut_from_text = !number.exponent && number.sign != '+' && !number.whole.empty() &&
                                (number.fraction.empty() ? number.whole != "0" : number.mark == '.');
  if (is_cut_from_text) return {text.begin(), number.fraction.empty() ? number.whole.end() : number.fraction.end()};
  const std::string plain = number.plain();
  if (is_id && !is_whole_number(plain)) return text;
  if (is_id && std::abs(to_number(plain).value_or(0x1p53)) >= 0x1p53) throw UnclearValue(kRoundedId);
  return keep(plain, spare);
}

/// In lower case, and without braces.
std::optional<std::string_view> uuid_text(std::string_view text, Spare& spare) {
  constexpr size_t kLength = 36;
  if (text.size() == kLength + 2 && text[0] == '{' && text.back() == '}') text = text.substr(1, kLength);
  if (text.size() != kLength || text[8] != '-' || text[13] != '-' || text[18] != '-' || text[23] != '-')
    return std::nullopt;
  std::array<char, kLength> lower{};
  uint8_t digits = 0;
  for (size_t i = 0; i < kLength; ++i) {
    lower[i] = static_cast<char>(text[i] >= 'A' ? text[i] | ' ' : text[i]);
    digits += static_cast<uint8_t>(lower[i] - '0') < 10 || static_cast<uint8_t>(lower[i] - 'a') < 6 ? 1 : 0;
  }
  if (digits != kLength - 4) return std::nullopt;
  const std::string_view spelled(lower.data(), kLength);
  return spelled == text ? text : keep(spelled, spare);
}

/// Among dates, 20250403 is one too.
DateText date_in(std::string_view text, const ValueRules& rules) {
  if (rules.holds != Holds::DATES || text.size() != 8 || !short_count(text)) return DateText(text);
  const std::array<char, 10> dashed{text[0], text[1], text[2], text[3], '-', text[4], text[5], '-', text[6], text[7]};
  return DateText({dashed.data(), dashed.size()});
}

constexpr const char* kUnclearShortYear =
    "does not show which part is the day and which the year; write the year first, in four digits";

std::string_view date_text(std::string_view text, const ValueRules& rules, Spare& spare) {
  const bool has_seconds = text.size() == 19 && text[10] == ' ' && text[13] == ':' && text[16] == ':';
  if ((text.size() == 10 || (has_seconds && !text.ends_with("00:00:00"))) && text[4] == '-' && text[7] == '-')
    return text;
  const DateText date = date_in(text, rules);
  if (date.has_short_year && rules.holds != Holds::DATES) return text;
  const std::optional<int64_t> seconds = date.seconds(rules.order);
  if (!seconds && date.form != DateText::Form::NONE && rules.holds == Holds::DATES) {
    if (date.has_short_year && rules.order == DateOrder::UNKNOWN) throw UnclearValue(kUnclearShortYear);
    throw UnclearValue(rules.order == DateOrder::UNKNOWN
                           ? "may have its day or its month first, and no date near the top shows which; write the "
                             "year first"
                       : rules.order == DateOrder::DAY_FIRST
                           ? "has its month first, but the column's dates have their day first; write the year first"
                           : "has its day first, but the column's dates have their month first; write the year first");
  }
  if (!seconds) return text;
  SplitTime time(*seconds, 0);
  time.nanoseconds = date.nanoseconds;
  if (date.form == DateText::Form::TIME && time.days != 0) return text;
  std::array<char, 64> room{};
  char* const end =
      date.form == DateText::Form::TIME ? write_time(room.data(), time) : write_timestamp(room.data(), time, -1);
  return keep({room.data(), end}, spare);
}

/// pandas writes the whole numbers of a column that has missing ones as 95.0. They are too common for the general
/// rules.
std::optional<int32_t> count_before_zero(std::string_view text) {
  return text.ends_with(".0") ? short_count({text.begin(), text.end() - 2}) : std::nullopt;
}

bool is_missing_among(std::string_view text, Holds holds) {
  return (holds == Holds::NUMBERS || holds == Holds::DATES) && text.size() <= 4 && (is_missing(text) || text == "NaT");
}

}  // namespace

std::string_view rewritten(std::string_view text, const ValueRules& rules, Spare& spare) {
  if (rules.holds == Holds::NUMBERS && count_before_zero(text)) return {text.begin(), text.end() - 2};
  text = without_spaces(text);
  if (text.empty()) return text;
  if (rules.holds == Holds::DATES) return is_missing_among(text, rules.holds) ? "" : date_text(text, rules, spare);
  if (const std::optional<std::string> narrow = text[0] == '\xEF' ? narrowed_number(text) : std::nullopt)
    text = keep(*narrow, spare);
  if (const std::optional<std::string_view> uuid = uuid_text(text, spare)) return *uuid;
  if (text[0] <= '9') {
    if (const Decimal number(text); number.is_number) return number_text(text, number, rules, spare);
  }
  if (rules.holds == Holds::IDS) return text;
  if (const std::optional<bool> truth = truth_in(text)) return *truth ? "1" : "0";
  if (is_missing_among(text, rules.holds)) return {};
  return may_be_date(text) ? date_text(text, rules, spare) : text;
}

double seconds_of(std::string_view text, const ValueRules& rules) {
  const std::optional<int64_t> seconds = date_in(without_spaces(text), rules).seconds(rules.order);
  return seconds ? static_cast<double>(*seconds) : std::numeric_limits<double>::quiet_NaN();
}

float amount_of(std::string_view text, const ValueRules& rules) {
  constexpr float kMissing = std::numeric_limits<float>::quiet_NaN();
  if (rules.holds == Holds::DATES) return static_cast<float>(seconds_of(text, rules));
  text = without_spaces(text);
  if (const std::optional<int32_t> count = count_before_zero(text)) return static_cast<float>(*count);
  if (const std::optional<double> number = to_number(text))
    return may_group_thousands(text) && text.find(',') != text.npos ? kMissing : to_float(*number);
  if (const std::optional<std::string> narrow = narrowed_number(text)) return amount_of(*narrow, rules);
  const std::optional<bool> truth = truth_in(text);
  return truth ? static_cast<float>(*truth) : kMissing;
}

}  // namespace lacuna::io
