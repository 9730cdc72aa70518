#include "models/run/row_times.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "io/parse/streaming.h"
#include "io/text/dates.h"

namespace lacuna::models {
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

  Readings read(const io::Cell& cell) {
    if (io::is_missing(cell.text)) return {};
    const io::DateText date(cell.text);
    const std::optional<RowTime> number = io::parse<RowTime>(cell.text);
    if (number ? !std::isfinite(*number)
               : date.form <= io::DateText::Form::TIME || !(date.day_first || date.month_first))
      cell.fail("is neither a date nor a plain number, so it cannot be the {.time}");
    (number ? has_numbers_ : has_dates_) = true;
    if (has_numbers_ && has_dates_) cell.fail("mixes dates and numbers in the column of {.time}");
    if (number) return {*number, *number};
    may_be_day_first_ &= date.day_first.has_value();
    may_be_month_first_ &= date.month_first.has_value();
    if (!may_be_day_first_ && !may_be_month_first_)
      cell.fail("has its day and month in another order than earlier dates");
    if (example_.empty() && date.form == io::DateText::Form::NUMERIC && date.day_first != date.month_first)
      example_ = cell.text;
    const auto time_of = [&](std::optional<int64_t> seconds) {
      return static_cast<RowTime>(seconds.value_or(0)) * 1e9L + static_cast<RowTime>(date.nanoseconds);
    };
    return {time_of(date.day_first), time_of(date.month_first)};
  }

  /// Call it after the last cell.
  RowTime Readings::*true_reading(const std::string& column) const {
    if (may_be_day_first_ && may_be_month_first_ && !example_.empty())
      throw Error(
          fmt::format("no date in column {} shows whether {} has its day or its month first; write the year first",
                      io::quote(column), io::quote(example_)));
    return may_be_day_first_ ? &Readings::day_first : &Readings::month_first;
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
void spool_times(std::span<Element> elements, const TimeOf& time_of, io::Spool<RowTime>& times) {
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

void read_times(const TrainOptions& options, const io::Schema& schema, const std::string& column,
                io::Spool<RowTime>& times, const std::function<void(const io::ParsedBlock&)>& use) {
  TimeCells cells;
  io::Spool<TimeCells::Readings> readings;
  const auto read_block = [&](const io::ParsedBlock& block) {
    std::vector<TimeCells::Readings> piece(block.size());
    for (size_t row = 0; row < piece.size(); ++row)
      piece[row] = cells.read({block.text, block.lines[row], column, block.groups[row]});
    readings.append(piece);
    if (use) use(block);
  };
  io::Stream stream;
  stream.threads = options.threads;
  stream.use = read_block;
  stream.extras.labels = true;
  stream.extras.group = column;
  io::stream_files(options.data, schema, stream);
  readings.finish();
  spool_times(readings.values, std::mem_fn(cells.true_reading(column)), times);
}

std::vector<bool> latest_rows(std::span<const RowTime> times, int64_t one_in, const std::string& column) {
  io::Spool<RowTime> known;
  spool_times(
      times, [](RowTime time) { return std::isnan(time) ? std::nullopt : std::optional(time); }, known);
  if (std::ranges::adjacent_find(known.values, std::not_equal_to()) == known.values.end())
    throw Error(
        fmt::format("column {} has no two different times, so {{.time}} cannot part the rows", io::quote(column)));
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

}  // namespace lacuna::models
