// Helpers that many tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <lacuna/lacuna.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace lacuna::test {

using Floats = std::vector<float>;
using Ints = std::vector<int64_t>;
using Rows = std::map<int64_t, Floats>;
using testing::HasSubstr;
using testing::Not;

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// How many of `all` seeds a property test tries. A sanitizer makes each about twenty times slower.
constexpr uint32_t seeds_to_try(uint32_t all) { return LACUNA_IS_SANITIZED ? std::min(all, 3 + all / 10) : all; }

/// The message of the `Expected` that `action` throws.
template <class Expected = Error, class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

#define EXPECT_ERROR(statement, text) \
  EXPECT_THAT(::lacuna::test::error_of([&] { static_cast<void>(statement); }), ::testing::HasSubstr(text))

inline testing::Matcher<const Floats&> near(const Floats& expected, float tolerance = 1e-5F) {
  return testing::Pointwise(testing::NanSensitiveFloatNear(tolerance), expected);
}

inline Floats evaluate(const Dense& value, const std::vector<Feed>& feeds = {}) {
  return Runtime(value.graph()).compile({value})(feeds).tensor(value).values;
}

inline Floats all_weights(const Runtime& runtime, const Graph& graph) {
  Floats weights;
  for (const Value& variable : graph.variables()) {
    const Tensor<float> values =
        variable.is<Table>() ? runtime.read_rows(variable.as<Table>()) : runtime.read(variable.as<Parameter>());
    weights.insert(weights.end(), values.values.begin(), values.values.end());
  }
  return weights;
}

/// Slices as a map, with repeated rows summed.
inline Rows rows_of(const SlicesTensor& slices) {
  Rows rows;
  const int64_t width = slices.values.shape[1];
  for (size_t i = 0; i < slices.values.values.size(); ++i) {
    Floats& row = rows[slices.indices[i / width]];
    row.resize(width);
    row[i % width] += slices.values.values[i];
  }
  return rows;
}

inline Floats random_floats(size_t count, std::mt19937& random) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random() % 2001) / 1000 - 1;
  return values;
}

inline Ints random_ids(size_t count, int64_t limit, std::mt19937& random) {
  Ints ids(count);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % limit);
  return ids;
}

inline int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace lacuna::test
