// Dates and times of day, as numbers.
#pragma once

#include <optional>
#include <string_view>

namespace lacuna::io {

/// Which part of a date such as 03/04/2025 is the day. A date that starts with its year is read in any order.
enum class DateOrder { YEAR_FIRST, DAY_FIRST, MONTH_FIRST };

/// The seconds since 1970 of a date, which may have a time and a zone, as in 2025-04-03T14:30:00+02:00. For a time
/// alone, such as 2:30 PM, the seconds since midnight. Nothing for any other text.
std::optional<double> to_seconds(std::string_view text, DateOrder order);

}  // namespace lacuna::io
