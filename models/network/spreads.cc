#include "models/network/spreads.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "io/schema/schema.h"
#include "io/text/cell_values.h"

namespace lacuna::models {
namespace {

void remove_outliers(std::vector<float>& values) {
  constexpr double kMostReaches = 100;
  constexpr size_t kFewest = 20;
  if (values.size() < kFewest) return;
  std::ranges::sort(values);
  const size_t tail = std::max<size_t>(1, values.size() / 100);
  const double median = values[values.size() / 2];
  const double reach = std::max(values[values.size() - 1 - tail] - median, median - values[tail]);
  if (reach > 0) std::erase_if(values, [&](float value) { return std::abs(value - median) > kMostReaches * reach; });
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
  return {io::to_float(mean), std::isnormal(deviation) ? deviation : 0};
}

Spread spread_of_number(const io::Schema& schema, std::span<const float> numbers, int64_t column) {
  std::vector<float> values;
  for (size_t i = column; i < numbers.size(); i += schema.numbers_per_example()) {
    if (std::isfinite(numbers[i])) values.push_back(numbers[i]);
  }
  remove_outliers(values);
  return spread_of(values);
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

void take_spreads(const Model& other, const io::Schema& its_schema, const io::Schema& schema, Spreads& spreads) {
  constexpr double kMostRatio = 8;
  for (const Model::Input& input : other.inputs) {
    const bool is_number = input.source == Model::Input::NUMBER;
    if (!is_number && input.source != Model::Input::LABEL) continue;
    const auto names_in = [&](const io::Schema& one) { return is_number ? one.number_columns() : label_names(one); };
    const std::vector<std::string> names = names_in(schema), its_names = names_in(its_schema);
    const auto found = std::ranges::find(names, its_names.at(input.position));
    if (found == names.end()) continue;
    Spread& own = (is_number ? spreads.numbers : spreads.labels).at(found - names.begin());
    const double reach = std::max(own.deviation, std::abs(own.mean - input.mean));
    if (reach < kMostRatio * input.deviation && (own.deviation == 0 || reach > input.deviation / kMostRatio))
      own = {input.mean, input.deviation};
  }
}

}  // namespace lacuna::models
