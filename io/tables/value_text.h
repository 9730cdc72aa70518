// Writing numbers and times as pandas writes them in a CSV file. Each function writes at `out`, and returns the end.
#pragma once

#include <cstdint>
#include <string_view>

namespace lacuna::io {

/// It needs room for 20 bytes.
char* write_integer(char* out, int64_t number);
/// The shortest text that gives the number back, such as 7.0, 0.1 or 1e-05. NaN gives no text.
char* write_float(char* out, double number, bool is_float32);
/// `bytes` is a little-endian integer of 4 to 32 bytes, in two's complement. 1500 at a scale of 3 gives 1.500.
char* write_decimal(char* out, std::string_view bytes, int scale);
/// 16 bytes give 123e4567-e89b-12d3-a456-426614174000.
char* write_uuid(char* out, std::string_view bytes);

struct SplitTime {
  static constexpr int64_t kSecondsInDay = 86'400;

  /// A tick is ten to the power of `-scale` seconds.
  SplitTime(int64_t ticks, int scale);

  /// How many digits the fraction of a second needs: 0, 3, 6 or 9. At midnight it is -1.
  int decimals() const;
  double whole_seconds() const { return static_cast<double>(days) * kSecondsInDay + static_cast<double>(seconds); }

  /// Only `days` may be negative.
  int64_t days;
  int64_t seconds;
  int64_t nanoseconds;
};

/// 2025-04-03
char* write_date(char* out, int64_t days);
/// 14:30:00 or 14:30:00.250000
char* write_time(char* out, const SplitTime& time);
/// 2025-04-03 14:30:00.250, with at least this many decimals. With -1, midnight is written as a date.
char* write_timestamp(char* out, const SplitTime& time, int least_decimals);
/// 2025-04-03 14:30:00+00:00
char* write_utc_timestamp(char* out, const SplitTime& time);
/// The number of seconds. pandas would write "0 days 00:01:30", which could only be a category.
char* write_duration(char* out, const SplitTime& time);

}  // namespace lacuna::io
