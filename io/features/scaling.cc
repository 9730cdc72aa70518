#include "io/features/scaling.h"

#include <map>
#include <utility>

namespace lacuna::io {

ValueScales::ValueScales(std::vector<IndexExponent> exponents) : exponents_(std::move(exponents)) {
  for (const auto [number, exponent] : exponents_) by_number_[number] = exponent;
}

void ScaleFitter::add(int32_t number, float value) {
  if (std::abs(value) <= 1) return;
  Total& total = totals_[number];
  total = {number, total.exponents + std::ilogb(value), total.count + 1};
}

ValueScales ScaleFitter::finish(const detail::Ranks* ranks) const {
  std::vector<Total> parts;
  for (const auto& [number, total] : totals_) parts.push_back(total);
  if (ranks != nullptr) parts = ranks->joined<Total>("fit scales", parts);
  // The sums are whole numbers, so they do not depend on the number of ranks.
  std::map<int64_t, Total> totals;
  for (const Total& part : parts) {
    totals[part.number].exponents += part.exponents;
    totals[part.number].count += part.count;
  }
  std::vector<IndexExponent> exponents;
  for (const auto& [number, total] : totals) {
    const int64_t rounded_mean = (2 * total.exponents + total.count) / (2 * total.count);
    if (rounded_mean > 0) exponents.push_back({static_cast<int32_t>(number), static_cast<int32_t>(rounded_mean)});
  }
  return ValueScales(std::move(exponents));
}

}  // namespace lacuna::io
