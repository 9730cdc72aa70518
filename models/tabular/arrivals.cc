#include "models/tabular/arrivals.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "graph/system/ranks.h"
#include "graph/system/threads.h"

namespace lacuna::models {

Arrivals::Arrivals(const detail::StoredRows& rows, std::span<const int64_t> known, const detail::Ranks* ranks)
    : is_keyed_(rows.schema->is_keyed) {
  constexpr uint32_t kAllStretches = (1U << kMostStretches) - 1;
  const detail::SchemaData& schema = *rows.schema;
  const std::vector<int64_t> firsts = schema.first_rows();
  const bool has_own_rows = schema.hash_rows == 0 && !is_keyed_;
  if (is_keyed_) mask_ &= std::bit_ceil(16 * (rows.ids.values.size() + rows.entries.values.size())) - 1;
  counts_.resize(std::min<int64_t>(firsts.back(), mask_ + 1));
  if (has_own_rows) find_time(schema, firsts);
  // If each slot has rows of its own, several threads can count.
  const bool are_apart = has_own_rows && firsts.back() <= kPlaces &&
                         std::ranges::none_of(schema.columns, [](const auto& one) { return one.owner.has_value(); });
  const int64_t parts = are_apart ? std::min<int64_t>(rows.width + 1, detail::current_thread_count()) : 1;
  detail::parallel_for(
      parts, [&](int64_t part) { count(rows, rows.width * part / parts, rows.width * (part + 1) / parts, part == 0); });
  if (rows.is_split()) add_up(*ranks);

  for (size_t column = 0; has_own_rows && column < schema.columns.size(); ++column) {
    // If even the common values keep to one time, the rows are sorted by this column, or the date is one of its facts.
    int64_t lead_of_confined = 0;
    for (int64_t row = firsts[column]; row < firsts[column + 1]; ++row) {
      const Count count = counts_[row % kPlaces];
      if (count.rows == kMostRows) lead_of_confined += std::popcount(count.stretches) <= 2 ? 1 : -1;
    }
    const bool ignores_time = lead_of_confined > 0 && !schema.columns[column].holds_dates();
    for (int64_t row = firsts[column]; row < firsts[column + 1]; ++row) {
      if (ignores_time) counts_[row % kPlaces].stretches = kAllStretches;
      if (column < known.size() && row - firsts[column] < known[column])
        counts_[row % kPlaces] = {kMostRows, kAllStretches};
    }
  }
}

int Arrivals::at(size_t place) const {
  const Count count = counts_[place];
  const double met = std::popcount(count.stretches), all = static_cast<double>(stretches_);
  if (met >= all || count.rows <= 1) return count.rows;
  // So many arrivals at random times would meet that many stretches.
  return std::min<int>(count.rows, static_cast<int>(std::lround(std::log1p(-met / all) / std::log1p(-1 / all))));
}

void Arrivals::find_time(const detail::SchemaData& schema, std::span<const int64_t> firsts) {
  constexpr int64_t kFewestTimes = 8;
  for (int64_t slot = 0; slot < schema.single_columns(); ++slot) {
    const io::ColumnFeature& column = schema.columns[slot];
    if (!column.holds_dates() || column.is_cyclic() || column.min_count > 1 || column.size() < kFewestTimes) continue;
    std::vector<int32_t> in_order(column.size());
    std::iota(in_order.begin(), in_order.end(), 0);
    if (column.encoding == io::Encoding::BUCKETS) {
      for (int32_t& position : in_order) position = column.buckets.number_at(position);
    } else {
      // A canonical date has its year first.
      std::ranges::sort(in_order, {}, [&](int32_t number) { return column.values[number]; });
    }
    stretches_ = std::min(stretches_, column.size());
    stretch_of_time_.resize(in_order.size());
    for (int64_t i = 0; i < column.size(); ++i) stretch_of_time_[in_order[i]] = i * stretches_ / column.size();
    time_slot_ = slot;
    first_time_ = firsts[slot];
    return;
  }
}

void Arrivals::count(const detail::StoredRows& rows, int64_t first_slot, int64_t end_slot, bool with_lists) {
  const std::span<const int64_t> ends = rows.entry_ends.values;
  Count unchanged;
  for (int64_t row = 0; row < rows.held.count; ++row) {
    const std::span<const int32_t> ids = rows.ids.values.subspan(row * rows.width, rows.width);
    const int64_t stretch = time_slot_ < 0                   ? (rows.held.first + row) * stretches_ / rows.count
                            : ids[time_slot_] == io::kUnseen ? 0
                                                             : stretch_of_time_[ids[time_slot_] - first_time_];
    const auto add = [&unchanged, bit = 1U << stretch, counts = counts_.data(), mask = mask_](int32_t id) {
      if (id == io::kUnseen) return;
      const Count old = counts[id & mask], count{std::min(kMostRows, old.rows + 1U), old.stretches | bit};
      // A common row is only read, so its cache line does not pass between the threads. A branch would be mispredicted.
      const std::array places{&unchanged, &counts[id & mask]};
      *places[std::bit_cast<uint32_t>(count) != std::bit_cast<uint32_t>(old) ? 1 : 0] = count;
    };
    std::ranges::for_each(ids.subspan(first_slot, end_slot - first_slot), add);
    if (!with_lists || ends.empty()) continue;
    for (int64_t i = row == 0 ? 0 : ends[row - 1]; i < ends[row]; ++i) add(rows.entries.values[i].id);
  }
}

void Arrivals::add_up(const detail::Ranks& ranks) {
  std::vector<Count> sums(counts_.size());
  size_t place = 0;
  ranks.stream<Count>("count rows", counts_, detail::Ranks::To::ALL, [&](int /*from*/, std::span<const Count> piece) {
    for (const Count count : piece) {
      Count& sum = sums[place];
      sum = {std::min<uint32_t>(kMostRows, sum.rows + count.rows),
             static_cast<uint32_t>(sum.stretches | count.stretches)};
      if (++place == sums.size()) place = 0;
    }
  });
  counts_ = std::move(sums);
}

}  // namespace lacuna::models
