// The arithmetic of encoding and decoding. It is done in double, so that each value is rounded once.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "graph/system/buffer.h"

namespace lacuna::detail {

/// Values are mixed this many at a time, which keeps the sums in cache.
inline constexpr int64_t kMixedAtOnce = 512;

/// One subset's gradient, and the coefficient of each of its parts.
template <class T>
struct HeldGradient {
  std::span<const T> values;
  std::span<const double> coefficients;
};

/// Mixes the parts of the gradients into `message`, which is as long as one part.
template <class T>
void encode_values(std::span<const HeldGradient<T>> gradients, std::span<T> message) {
  const int64_t length = std::ssize(message);
  std::array<double, kMixedAtOnce> sums;
  for (int64_t begin = 0; begin < length; begin += kMixedAtOnce) {
    const int64_t count = std::min(kMixedAtOnce, length - begin);
    std::fill_n(sums.begin(), count, 0.0);
    for (const auto& [values, coefficients] : gradients) {
      for (int64_t part = 0; part < std::ssize(coefficients); ++part) {
        const int64_t first = part * length + begin;
        const int64_t present = coefficients[part] == 0 ? 0 : std::min(count, std::ssize(values) - first);
        for (int64_t i = 0; i < present; ++i) sums[i] += coefficients[part] * values[first + i];
      }
    }
    std::copy_n(sums.begin(), count, message.begin() + begin);
  }
}

/// Returns a decoded value, or zero if the value is so small that rounding the messages could have produced it. An
/// adaptive optimizer would take such residue for a gradient. `magnitude` is the sum of the magnitudes of the terms of
/// `sum`.
template <class T>
T without_residue(double sum, double magnitude) {
  return std::abs(sum) < std::numeric_limits<T>::epsilon() * magnitude ? T{0} : static_cast<T>(sum);
}

/// Adds one group's sum to `sum`. `weights` is [message, part].
template <class T>
void add_decoded(std::span<const T* const> messages, std::span<const double> weights, std::span<T> sum) {
  const int64_t parts = std::ssize(weights) / std::ssize(messages);
  const int64_t length = ceil_div(std::ssize(sum), parts);
  std::array<double, kMixedAtOnce> sums;
  std::array<double, kMixedAtOnce> magnitudes;
  for (int64_t begin = 0; begin < length; begin += kMixedAtOnce) {
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t first = part * length + begin;
      const int64_t count = std::min({kMixedAtOnce, length - begin, std::ssize(sum) - first});
      std::fill_n(sums.begin(), count, 0.0);
      std::fill_n(magnitudes.begin(), count, 0.0);
      for (int64_t from = 0; from < std::ssize(messages); ++from) {
        const double weight = weights[from * parts + part];
        const T* const values = messages[from] + begin;
        if (weight == 0) continue;
        for (int64_t i = 0; i < count; ++i) {
          sums[i] += weight * values[i];
          magnitudes[i] += std::abs(weight * values[i]);
        }
      }
      for (int64_t i = 0; i < count; ++i) sum[first + i] += without_residue<T>(sums[i], magnitudes[i]);
    }
  }
}

}  // namespace lacuna::detail
