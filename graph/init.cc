#include <fmt/format.h>
#include <lacuna/graph/init.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/sources.h"

namespace lacuna {
namespace {

using detail::InitialValues;
using detail::RandomStream;

using Rule = InitialValues::Rule;

/// Completes `initial` with a function of (random stream, shape, element).
template <class Element>
std::shared_ptr<const InitialValues> by_element(InitialValues initial, Element element) {
  initial.fill = [element](const RandomStream& random, std::span<const int64_t> shape, int64_t first,
                           std::span<float> values) {
    for (float& value : values) value = static_cast<float>(element(random, shape, first++));
  };
  return std::make_shared<const InitialValues>(std::move(initial));
}

bool fits_float(double value) { return std::isfinite(static_cast<float>(value)); }

}  // namespace

std::shared_ptr<const InitialValues> detail::constant_values(double value) {
  if (!fits_float(value)) throw Error(fmt::format("init::constant: {} is not a finite float32", value));
  return by_element({.description = fmt::to_string(value), .rule = Rule::CONSTANT, .arguments = {value}},
                    [value](const RandomStream&, auto, int64_t) { return value; });
}

namespace init {

Initializer zeros() { return constant(0); }

Initializer constant(double value) { return Initializer(detail::constant_values(value)); }

Initializer normal(double standard_deviation) {
  if (!fits_float(standard_deviation) || standard_deviation < 0) {
    throw Error(fmt::format("init::normal: {} cannot be a standard deviation", standard_deviation));
  }
  const auto box_muller = [standard_deviation](const RandomStream& random, auto, int64_t element) {
    const float radius = std::sqrt(-2 * std::log(1 - random.uniform(2 * element)));
    return standard_deviation * radius * std::cos(2 * std::numbers::pi_v<float> * random.uniform(2 * element + 1));
  };
  return Initializer(by_element({.description = fmt::format("normal({})", standard_deviation),
                                 .rule = Rule::NORMAL,
                                 .arguments = {standard_deviation}},
                                box_muller));
}

Initializer uniform(double low, double high) {
  if (!fits_float(low) || !fits_float(high) || low > high) {
    throw Error(fmt::format("init::uniform: {} to {} is not a finite range", low, high));
  }
  const auto draw = [low, high](const RandomStream& random, auto, int64_t element) {
    return low + (high - low) * random.uniform(element);
  };
  return Initializer(by_element(
      {.description = fmt::format("uniform({}, {})", low, high), .rule = Rule::UNIFORM, .arguments = {low, high}},
      draw));
}

Initializer glorot_uniform() {
  const auto draw = [](const RandomStream& random, std::span<const int64_t> shape, int64_t element) {
    const size_t rank = shape.size();
    const int64_t fans = (rank > 0 ? shape[rank - 1] : 1) + (rank > 1 ? shape[rank - 2] : 1);
    return std::sqrt(6.0 / static_cast<double>(fans)) * (2 * random.uniform(element) - 1);
  };
  return Initializer(by_element({.description = "glorot_uniform", .rule = Rule::GLOROT_UNIFORM}, draw));
}

Initializer values(std::vector<float> row_major) {
  const auto given = std::make_shared<const std::vector<float>>(std::move(row_major));
  const auto copy = [given](const RandomStream&, auto, int64_t element) { return (*given)[element]; };
  return Initializer(
      by_element({.description = "values", .size = std::ssize(*given), .rule = Rule::VALUES, .values = given}, copy));
}

}  // namespace init
}  // namespace lacuna
