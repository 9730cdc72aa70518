// Counter-based random numbers. Any thread can compute any element of a stream without computing the earlier ones.
#pragma once

#include <cstdint>
#include <string_view>

namespace lacuna::detail {

/// SplitMix64's output function. It is a bijection in which each output bit depends on every input bit.
constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

class RandomStream {
 public:
  constexpr RandomStream(uint64_t seed, std::string_view name, int64_t step = 0) : key_(mix(seed + kGoldenGamma)) {
    for (const char letter : name) key_ = bits(static_cast<unsigned char>(letter));
    key_ = bits(step + 256);
  }

  constexpr uint64_t bits(int64_t element) const { return mix(key_ + (element + 1) * kGoldenGamma); }
  /// In [0, 1).
  constexpr float uniform(int64_t element) const { return static_cast<float>(bits(element) >> 40) * 0x1p-24F; }

 private:
  static constexpr uint64_t kGoldenGamma = 0x9E3779B97F4A7C15;
  uint64_t key_;
};

}  // namespace lacuna::detail
