#include "io/tables/value_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

namespace lacuna::io {
namespace {

constexpr int64_t kBillion = 1'000'000'000;

char* write_text(char* out, std::string_view text) { return std::ranges::copy(text, out).out; }

/// Writes exactly `count` digits, with leading zeros.
char* write_digits(char* out, int64_t number, int count) {
  auto rest = static_cast<uint32_t>(number);
  for (int i = count - 1; i >= 0; --i, rest /= 10) out[i] = static_cast<char>('0' + rest % 10);
  return out + count;
}

/// The quotient rounded down, and a remainder that is not negative.
std::pair<int64_t, int64_t> divide_down(int64_t number, int64_t divisor) {
  const int64_t rest = number % divisor;
  return rest < 0 ? std::pair(number / divisor - 1, rest + divisor) : std::pair(number / divisor, rest);
}

char* write_clock(char* out, const SplitTime& time, int decimals) {
  out = write_text(write_digits(out, time.seconds / 3600, 2), ":");
  out = write_text(write_digits(out, time.seconds / 60 % 60, 2), ":");
  out = write_digits(out, time.seconds % 60, 2);
  return decimals > 0 ? write_digits(write_text(out, "."), time.nanoseconds, 9) - (9 - decimals) : out;
}

/// Python writes a fraction in microseconds, unless that would lose digits.
int python_decimals(const SplitTime& time) { return time.nanoseconds == 0 ? 0 : std::max(6, time.decimals()); }

}  // namespace

char* write_integer(char* out, int64_t number) { return std::to_chars(out, out + 20, number).ptr; }

char* write_float(char* out, double number, bool is_float32) {
  if (std::isnan(number)) return out;
  // pandas holds whole numbers as floats if any is missing, so these are common.
  if (std::abs(number) < (is_float32 ? 0x1p24 : 0x1p53) && number == std::trunc(number)) {
    out = write_integer(write_text(out, std::signbit(number) ? "-" : ""), static_cast<int64_t>(std::abs(number)));
    return write_text(out, ".0");
  }
  char* const end =
      is_float32 ? fmt::format_to(out, "{}", static_cast<float>(number)) : fmt::format_to(out, "{}", number);
  return std::string_view(out, end).find_first_of(".ef") == std::string_view::npos ? write_text(end, ".0") : end;
}

char* write_decimal(char* out, std::string_view bytes, int scale) {
  std::array<uint32_t, 8> words{};
  std::memcpy(words.data(), bytes.data(), bytes.size());
  size_t used = bytes.size() / sizeof(uint32_t);
  if (words[used - 1] >> 31 != 0) {
    *out++ = '-';
    uint64_t carry = 1;
    for (size_t i = 0; i < used; ++i, carry >>= 32) words[i] = static_cast<uint32_t>(carry += ~words[i]);
  }
  // The digits are written from the last to the first, each by a long division, and then turned round.
  char* end = std::fill_n(out, std::max(0, -scale), '0');
  for (int digit = 0;; ++digit) {
    while (used > 0 && words[used - 1] == 0) --used;
    if (used == 0 && digit > std::max(0, scale)) break;
    uint64_t rest = 0;
    for (size_t i = used; i-- > 0; rest %= 10) {
      rest = rest << 32 | words[i];
      words[i] = static_cast<uint32_t>(rest / 10);
    }
    if (digit == scale && scale > 0) *end++ = '.';
    *end++ = static_cast<char>('0' + rest);
  }
  std::reverse(out, end);
  return end;
}

char* write_uuid(char* out, std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) *out++ = '-';
    *out++ = kDigits[static_cast<uint8_t>(bytes[i]) / 16];
    *out++ = kDigits[static_cast<uint8_t>(bytes[i]) % 16];
  }
  return out;
}

SplitTime::SplitTime(int64_t ticks, int scale) {
  const int64_t in_second = std::array<int64_t, 4>{1, 1'000, 1'000'000, kBillion}[scale / 3];
  const auto [whole_seconds, fraction] = divide_down(ticks, in_second);
  std::tie(days, seconds) = divide_down(whole_seconds, kSecondsInDay);
  nanoseconds = fraction == 0 ? 0 : fraction * (kBillion / in_second);
}

int SplitTime::decimals() const {
  if (nanoseconds == 0) return seconds == 0 ? -1 : 0;
  return nanoseconds % 1'000'000 == 0 ? 3 : nanoseconds % 1'000 == 0 ? 6 : 9;
}

char* write_date(char* out, int64_t days) {
  // The years 1 to 9999. Any other date is written as a count.
  constexpr int64_t kFirstDay = -719'162, kLastDay = 2'932'896;
  if (days < kFirstDay || days > kLastDay) return write_integer(write_text(out, "day "), days);
  const std::chrono::year_month_day date{std::chrono::sys_days(std::chrono::days(days))};
  out = write_text(write_digits(out, static_cast<int>(date.year()), 4), "-");
  out = write_text(write_digits(out, static_cast<unsigned>(date.month()), 2), "-");
  return write_digits(out, static_cast<unsigned>(date.day()), 2);
}

char* write_time(char* out, const SplitTime& time) { return write_clock(out, time, python_decimals(time)); }

char* write_timestamp(char* out, const SplitTime& time, int least_decimals) {
  const int decimals = std::max(least_decimals, time.decimals());
  out = write_date(out, time.days);
  return decimals < 0 ? out : write_clock(write_text(out, " "), time, decimals);
}

char* write_utc_timestamp(char* out, const SplitTime& time) {
  return write_text(write_timestamp(out, time, python_decimals(time)), "+00:00");
}

char* write_duration(char* out, const SplitTime& time) {
  const double seconds = time.whole_seconds();
  // One division rounds once, so that 1.1 seconds are written as 1.1.
  return write_float(
      out, time.nanoseconds == 0 ? seconds : (seconds * kBillion + static_cast<double>(time.nanoseconds)) / kBillion,
      false);
}

}  // namespace lacuna::io
