#include "io/features/scaling.h"

#include <cmath>
#include <map>
#include <utility>

namespace lacuna::io {

ValueScales::ValueScales(std::vector<IndexExponent> exponents) : exponents_(std::move(exponents)) {
  for (const auto [number, exponent] : exponents_) factors_[number] = std::ldexp(1.0F, -exponent);
}

void ScaleFitter::add(int32_t number, float value) {
  Total& total = totals_[number];
  total = {number, total.squares + static_cast<double>(value) * value, total.count + 1};
}

ValueScales ScaleFitter::finish(const detail::Ranks* ranks) const {
  std::vector<Total> parts;
  for (const auto& [number, total] : totals_) parts.push_back(total);
  if (ranks != nullptr) parts = ranks->joined<Total>("fit scales", parts);
  std::map<int64_t, Total> totals;
  for (const Total& part : parts) {
    totals[part.number].squares += part.squares;
    totals[part.number].count += part.count;
  }
  std::vector<IndexExponent> exponents;
  for (const auto& [number, total] : totals) {
    const int32_t exponent = std::ilogb(std::sqrt(total.squares / static_cast<double>(total.count)));
    if (exponent > 0) exponents.push_back({static_cast<int32_t>(number), exponent});
  }
  return ValueScales(std::move(exponents));
}

}  // namespace lacuna::io
