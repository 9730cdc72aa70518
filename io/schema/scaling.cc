#include "io/schema/scaling.h"

#include <cmath>
#include <map>

namespace lacuna::io {

void ValueScales::append(std::span<const IndexExponent> more) {
  exponents_.insert(exponents_.end(), more.begin(), more.end());
  for (const auto [number, exponent] : more) factors_[number] = std::ldexp(1.0F, -exponent);
}

void ScaleFitter::add(int32_t number, float value) {
  Total& total = totals_[number];
  total = {number, total.squares + static_cast<double>(value) * value, total.count + 1};
}

std::vector<IndexExponent> ScaleFitter::finish(const detail::Ranks* ranks) const {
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
  return exponents;
}

}  // namespace lacuna::io
