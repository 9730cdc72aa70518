// Bringing the large values of LIBSVM and libffm near 1, so that one learning rate suits every index.
#pragma once

#include <cstdint>
#include <span>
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
  void append(std::span<const IndexExponent> more);

  /// What the values of an index are multiplied by.
  float factor(int32_t number) const {
    const auto found = factors_.find(number);
    return found != factors_.end() ? found->second : 1;
  }
  const std::vector<IndexExponent>& exponents() const { return exponents_; }

 private:
  std::vector<IndexExponent> exponents_;
  std::unordered_map<int32_t, float> factors_;
};

/// Scales each index so that the root mean square of its values is below 2. The scaling is linear, so that exported
/// weights can undo it. Scaling by the largest value instead would make all the others tiny, if there is a long tail.
class ScaleFitter {
 public:
  void add(int32_t number, float value);
  /// Collective, unless `ranks` is null.
  std::vector<IndexExponent> finish(const detail::Ranks* ranks) const;

 private:
  struct Total {
    int64_t number = 0;
    double squares = 0;
    int64_t count = 0;
  };
  std::unordered_map<int32_t, Total> totals_;
};

}  // namespace lacuna::io
