// Dates and times of day, as numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace lacuna::io {

/// Which part of a date such as 03/04/2025 is the day.
enum class DateOrder { UNKNOWN, DAY_FIRST, MONTH_FIRST };

/// A text as a date, which may have a time and a zone, as in 2025-04-03T14:30:00+02:00; or as a time alone.
struct DateText {
  /// NAMED has the month's name, as 3 Apr 2025 has. DOTTED is 03.04.2025, and NUMERIC is 03/04/2025 or 03-04-2025.
  /// COMPACT is 20250403T143000.
  enum class Form { NONE, TIME, YEAR_FIRST, NAMED, DOTTED, NUMERIC, COMPACT };

  explicit DateText(std::string_view text);

  bool needs_order() const { return form == Form::DOTTED || form == Form::NUMERIC; }
  /// The whole seconds since 1970 in UTC or, for a time alone, since midnight. If the order is unknown, a DOTTED date
  /// has its day first, and a NUMERIC one counts only if it has a single reading. A short year could also be the
  /// first part, so such a date then counts only if its month must be first.
  std::optional<int64_t> seconds(DateOrder order) const;

  Form form = Form::NONE;
  /// The seconds under each order. They are equal unless the form `needs_order`.
  std::optional<int64_t> day_first;
  std::optional<int64_t> month_first;
  int64_t nanoseconds = 0;
  /// True for 03/04/25 and 03.04.25.
  bool has_short_year = false;
  /// True if a comma comes before the time, or the zone has a name such as EST.
  bool is_informal = false;
};

/// A quick test. If it is false, the text is no date, though it may be a time alone.
bool may_be_date(std::string_view text);

}  // namespace lacuna::io
