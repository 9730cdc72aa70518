// The mean and the deviation of a Network's numbers and labels, which bring them near 1.
#pragma once

#include <lacuna/models/model.h>

#include <limits>

namespace lacuna::models {

struct Spread {
  double mean = 0;
  /// It is 0 if the numbers have not varied.
  double deviation = 0;
  /// For a number: where its piecewise-linear encoding bends, in ascending order. They are scaled as the number is.
  std::vector<float> knots{};
  /// For a label.
  bool is_never_negative = false;
};

/// The range of all but the few labels that lie far beyond the rest.
struct LabelRange {
  LabelRange() = default;
  explicit LabelRange(std::span<const float> labels);
  /// Moves each label into the range.
  void limit(std::span<float> labels) const;

  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// The number of this rank in ascending order. It reorders the numbers.
float number_of_rank(std::vector<float>& numbers, int64_t rank);

/// By position.
struct Spreads {
  std::vector<Spread> numbers{};
  std::vector<Spread> labels{};
  /// True if they come from the start of a stream.
  bool are_of_first_rows = false;
};

/// `numbers` is [rows, the schema's numbers]. A few numbers that lie very far from all the others do not count.
Spread spread_of_number(const io::Schema& schema, std::span<const float> numbers, int64_t column);
std::vector<Spread> spreads_of_numbers(const io::Schema& schema, std::span<const float> numbers);
/// For a stream's batch, in a column that has not varied before. The rows before its first change would distort the
/// spread, so they do not count. If they are most of the batch, the deviation is 0, and a later batch must decide.
Spread spread_since_change(const io::Schema& schema, std::span<const float> numbers, int64_t column);
Spread spread_of(std::span<const float> values);

/// Takes the spreads of another model's columns and labels, so that its weights keep their meaning. A column whose unit
/// or level has changed keeps its own.
void take_spreads(const Spreads& other, const io::Schema& its_schema, const io::Schema& schema, Spreads& spreads);

}  // namespace lacuna::models
