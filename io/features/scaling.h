// Bringing the large values of LIBSVM and libffm near 1, so that one learning rate suits every index.
#pragma once

#include <cmath>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "graph/system/ranks.h"

namespace lacuna::io {

/// An index's values are divided by 2 to the power of its exponent. `number` is the index's number within its feature.
struct IndexExponent {
  bool operator==(const IndexExponent&) const = default;

  int32_t number;
  int32_t exponent;
};

class ValueScales {
 public:
  ValueScales() = default;
  /// The numbers must ascend.
  explicit ValueScales(std::vector<IndexExponent> exponents);

  /// The value over its index's scale. Beyond 1 the result grows only as a logarithm, which tames a long tail.
  float apply(int32_t number, float value) const {
    if (const auto found = by_number_.find(number); found != by_number_.end())
      value = std::ldexp(value, -found->second);
    return std::abs(value) <= 1 ? value : std::copysign(1 + std::log(std::abs(value)), value);
  }
  const std::vector<IndexExponent>& exponents() const { return exponents_; }

 private:
  std::vector<IndexExponent> exponents_;
  std::unordered_map<int32_t, int32_t> by_number_;
};

/// Gives each index the mean exponent of its values that are above 1. An index with no such values is left as it is.
class ScaleFitter {
 public:
  void add(int32_t number, float value);
  /// Collective, unless `ranks` is null.
  ValueScales finish(const detail::Ranks* ranks) const;

 private:
  struct Total {
    int64_t number = 0;
    int64_t exponents = 0;
    int64_t count = 0;
  };
  std::unordered_map<int32_t, Total> totals_;
};

}  // namespace lacuna::io
