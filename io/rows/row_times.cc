#include "io/rows/row_times.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "io/file.h"
#include "io/parse/streaming.h"
#include "io/text/dates.h"

namespace lacuna::io {
namespace {

static_assert(std::numeric_limits<RowTime>::digits >= 64);
constexpr RowTime kNoTime = std::numeric_limits<RowTime>::quiet_NaN();

/// Whether 03/04/2025 has its day first may show only in the last row. So each cell is read in both ways.
class TimeCells {
 public:
  struct Readings {
    RowTime day_first = kNoTime;
    RowTime month_first = kNoTime;
  };

  Readings read(const Cell& cell) {
    if (is_missing(cell.text)) return {};
    const DateText date(cell.text);
    const std::optional<RowTime> number = parse<RowTime>(cell.text);
    if (number ? !std::isfinite(*number) : date.form <= DateText::Form::TIME || !(date.day_first || date.month_first))
      cell.fail("is neither a date nor a plain number, so it cannot be the {.time}");
    if (date.has_short_year && !date.month_first)
      cell.fail("may have its day or its year first; write the year of {.time} in four digits");
    (number ? has_numbers_ : has_dates_) = true;
    if (has_numbers_ && has_dates_) cell.fail("mixes dates and numbers in the column of {.time}");
    if (number) return {*number, *number};
    may_be_day_first_ &= date.day_first.has_value();
    may_be_month_first_ &= date.month_first.has_value();
    if (!may_be_day_first_ && !may_be_month_first_)
      cell.fail("has its day and month in another order than earlier dates");
    if (example_.empty() && (date.form == DateText::Form::NUMERIC || date.has_short_year) &&
        date.day_first != date.month_first)
      example_ = cell.text;
    const auto time_of = [&](std::optional<int64_t> seconds) {
      return static_cast<RowTime>(seconds.value_or(0)) * 1e9L + static_cast<RowTime>(date.nanoseconds);
    };
    return {time_of(date.day_first), time_of(date.month_first)};
  }

  /// Call it after the last cell.
  DateOrder order(DateOrder usual, const std::string& column) const {
    if (may_be_day_first_ != may_be_month_first_)
      return may_be_day_first_ ? DateOrder::DAY_FIRST : DateOrder::MONTH_FIRST;
    if (usual == DateOrder::UNKNOWN && !example_.empty())
      throw Error(
          fmt::format("no date in column {} shows whether {} has its day or its month first; write the year first",
                      quote(column), quote(example_)));
    return usual;
  }

 private:
  bool has_numbers_ = false;
  bool has_dates_ = false;
  bool may_be_day_first_ = true;
  bool may_be_month_first_ = true;
  /// A date that has no usual order, as 03.04.2025 has.
  std::string example_;
};

/// Appends what `time_of` makes of each element, except where that is nothing, and finishes the spool.
template <class Element, class TimeOf>
void spool_times(std::span<Element> elements, const TimeOf& time_of, Spool<RowTime>& times) {
  constexpr size_t kTimesInPiece = 1 << 16;
  std::vector<RowTime> piece;
  for (const Element& element : elements) {
    if (const std::optional<RowTime> time = time_of(element)) piece.push_back(*time);
    if (piece.size() == kTimesInPiece) times.append(std::exchange(piece, {}));
  }
  times.append(piece);
  times.finish();
}

}  // namespace

DateOrder read_times(const std::vector<std::string>& paths, int threads, const Schema& schema,
                     const std::string& column, Spool<RowTime>& times,
                     const std::function<void(const ParsedBlock&)>& use, DateOrder usual) {
  for (const std::string& path : paths) {
    if (is_stream(path))
      throw Error(fmt::format("{} is piped in, but its times need the rows to be read twice; name a file", path));
  }
  TimeCells cells;
  Spool<TimeCells::Readings> readings;
  const auto read_block = [&](const ParsedBlock& block) {
    std::vector<TimeCells::Readings> piece(block.size());
    for (size_t row = 0; row < piece.size(); ++row)
      piece[row] = cells.read({block.text, block.lines[row], column, block.groups[row]});
    readings.append(piece);
    if (use) use(block);
  };
  Stream stream;
  stream.threads = threads;
  stream.use = read_block;
  stream.extras.labels = true;
  stream.extras.group = column;
  stream_files(paths, schema, stream);
  readings.finish();
  const DateOrder order = cells.order(usual, column);
  using Readings = TimeCells::Readings;
  spool_times(readings.values,
              std::mem_fn(order == DateOrder::MONTH_FIRST ? &Readings::month_first : &Readings::day_first), times);
  return order;
}

std::vector<bool> latest_rows(std::span<const RowTime> times, int64_t one_in, const std::string& column) {
  Spool<RowTime> known;
  spool_times(
      times, [](RowTime time) { return std::isnan(time) ? std::nullopt : std::optional(time); }, known);
  if (std::ranges::adjacent_find(known.values, std::not_equal_to()) == known.values.end())
    throw Error(fmt::format("column {} has no two different times, so {{.time}} cannot part the rows", quote(column)));
  const int64_t all = std::ssize(known.values), wanted = std::max<int64_t>(1, all / one_in);
  std::ranges::nth_element(known.values, known.values.end() - wanted);
  const RowTime border = known.values[all - wanted];
  const int64_t later = std::ranges::count_if(known.values, [&](RowTime time) { return time > border; });
  const int64_t with_border = later + std::ranges::count(known.values, border);
  const bool takes_border = later == 0 || (with_border < all && with_border - wanted <= wanted - later);
  std::vector<bool> is_latest(times.size());
  for (size_t row = 0; row < times.size(); ++row)
    is_latest[row] = takes_border ? times[row] >= border : times[row] > border;
  return is_latest;
}

}  // namespace lacuna::io
