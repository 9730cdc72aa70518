#include "models/network/spreads.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "io/schema/schema.h"
#include "io/text/cell_values.h"

namespace lacuna::models {
namespace {

constexpr double kMostReaches = 100;

/// The values must ascend.
void remove_outliers(std::vector<float>& values) {
  constexpr size_t kFewest = 20;
  // A code such as 999999999 may fill some percent of the rows. But in a column of mostly zeros, so may the amounts.
  for (const size_t one_in : {10, 100}) {
    if (values.size() < kFewest) return;
    const size_t tail = std::max<size_t>(1, values.size() / one_in);
    const double median = values[values.size() / 2];
    const double reach = std::max(values[values.size() - 1 - tail] - median, median - values[tail]);
    if (reach > 0) std::erase_if(values, [&](float value) { return std::abs(value - median) > kMostReaches * reach; });
  }
}

/// A code such as 999999 is one value, much farther out than any other. It may fill too many rows to count as rare.
void remove_placeholder(std::vector<float>& values, float median) {
  if (values.empty()) return;
  const auto distance = [&](float value) { return std::abs(double{value} - median); };
  const float farthest = std::ranges::max(values, {}, distance);
  const auto is_near = [&](float value) { return kMostReaches * distance(value) < distance(farthest); };
  const int64_t copies = std::ranges::count(values, farthest), near = std::ranges::count_if(values, is_near);
  if (copies + near == std::ssize(values) && 10 * copies < near) std::erase(values, farthest);
}

/// The ends of the ascending values, and quantiles between them.
std::vector<float> knots_of(std::span<const float> values, const Spread& spread) {
  constexpr float kLeastGap = 1e-6;
  const auto pieces = static_cast<size_t>(std::clamp(std::cbrt(values.size()), 2.0, 48.0));
  std::vector<float> knots;
  for (size_t i = 0; i <= pieces; ++i) {
    const float knot = Feeder::scaled(values[(values.size() - 1) * i / pieces], spread.mean, spread.deviation);
    if (knots.empty() || knot - knots.back() > kLeastGap) knots.push_back(knot);
  }
  return knots;
}

std::vector<std::string> label_names(const io::Schema& schema) {
  std::vector<std::string> names;
  for (const io::LabelColumn& label : detail::DatasetAccess::data(schema)->labels()) names.push_back(label.name);
  return names;
}

}  // namespace

Spread spread_of(std::span<const float> values) {
  double count = 0, mean = 0, squares = 0;
  for (const float value : values) {
    if (!std::isfinite(value)) continue;
    const double distance = value - mean;
    mean += distance / ++count;
    squares += distance * (value - mean);
  }
  const float deviation = io::to_float(std::sqrt(squares / std::max(1.0, count)));
  return {.mean = io::to_float(mean),
          .deviation = std::isnormal(deviation) ? deviation : 0,
          .is_never_negative = count > 0 && std::ranges::none_of(values, [](float value) { return value < 0; })};
}

float number_of_rank(std::vector<float>& numbers, int64_t rank) {
  std::ranges::nth_element(numbers, numbers.begin() + rank);
  return numbers[rank];
}

LabelRange::LabelRange(std::span<const float> labels) {
  constexpr int64_t kFewest = 20, kFarOneIn = 1'000;
  constexpr float kReaches = 3;
  std::vector<float> others(labels.begin(), labels.end());
  if (others.empty()) return;
  // Most labels may be equal, as the zeros among insurance claims are. The others are not far for that reason.
  const float median = number_of_rank(others, std::ssize(others) / 2);
  std::erase(others, median);
  remove_placeholder(others, median);
  const int64_t count = std::ssize(others), far = 2 + count / kFarOneIn;
  if (count < kFewest) return;
  const float reach =
      kReaches * std::max(median - number_of_rank(others, far), number_of_rank(others, count - 1 - far) - median);
  low = median - reach;
  high = median + reach;
}

void LabelRange::limit(std::span<float> labels) const {
  for (float& label : labels) label = std::clamp(label, low, high);
}

Spread spread_of_number(const io::Schema& schema, std::span<const float> numbers, int64_t column) {
  std::vector<float> values;
  for (size_t i = column; i < numbers.size(); i += schema.numbers_per_example()) {
    if (std::isfinite(numbers[i])) values.push_back(numbers[i]);
  }
  std::ranges::sort(values);
  remove_outliers(values);
  Spread spread = spread_of(values);
  if (spread.deviation > 0) spread.knots = knots_of(values, spread);
  return spread;
}

Spread spread_since_change(const io::Schema& schema, std::span<const float> numbers, int64_t column) {
  const int64_t width = schema.numbers_per_example(), rows = std::ssize(numbers) / width;
  const auto bits_in = [&](int64_t row) { return std::bit_cast<uint32_t>(numbers[row * width + column]); };
  int64_t change = 0;
  while (change < rows && bits_in(change) == bits_in(0)) ++change;
  if (2 * change > rows) return {};
  const Spread since = spread_of_number(schema, numbers.subspan(change * width), column);
  return since.deviation > 0 ? since : spread_of_number(schema, numbers, column);
}

std::vector<Spread> spreads_of_numbers(const io::Schema& schema, std::span<const float> numbers) {
  std::vector<Spread> spreads(schema.numbers_per_example());
  for (int64_t column = 0; column < std::ssize(spreads); ++column)
    spreads[column] = spread_of_number(schema, numbers, column);
  return spreads;
}

void take_spreads(const Spreads& other, const io::Schema& its_schema, const io::Schema& schema, Spreads& spreads) {
  const auto take = [](const std::vector<Spread>& from, const std::vector<std::string>& its_names,
                       const std::vector<std::string>& names, std::vector<Spread>& to) {
    constexpr double kMostRatio = 8;
    for (size_t i = 0; i < std::min(from.size(), its_names.size()); ++i) {
      const size_t position = std::ranges::find(names, its_names[i]) - names.begin();
      if (position >= to.size()) continue;
      Spread& own = to[position];
      const double reach = std::max(own.deviation, std::abs(own.mean - from[i].mean));
      if (reach < kMostRatio * from[i].deviation && (own.deviation == 0 || reach > from[i].deviation / kMostRatio))
        own = {from[i].mean, from[i].deviation, from[i].knots, own.is_never_negative};
    }
  };
  take(other.numbers, its_schema.number_columns(), schema.number_columns(), spreads.numbers);
  take(other.labels, label_names(its_schema), label_names(schema), spreads.labels);
}

}  // namespace lacuna::models
