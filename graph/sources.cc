#include "graph/sources.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

namespace lacuna::detail {

std::string Variable::attributes() const {
  std::string text = fmt::format("{}, init={}", fmt::join(shape, " x "), initial->description);
  if (shape.empty()) text = "init=" + initial->description;
  if (keys) text = fmt::format("keys x {}, init={}", shape[1], initial->description);
  if (keys && keys->admit_after > 1)
    text += fmt::format(", admit_after={}, max_waiting={}", keys->admit_after, keys->max_waiting);
  if (keys && keys->forget_after) text += fmt::format(", forget_after={}", *keys->forget_after);
  if (keys && keys->max_rows) text += fmt::format(", max_rows={}", *keys->max_rows);
  if (precision != Table::Precision::FLOAT32)
    text += fmt::format(", {}", Table::kPrecisionNames[static_cast<size_t>(precision)]);
  return role == Role::FROZEN ? text + ", frozen" : text;
}

bool Variable::request(Rows wanted) const {
  Rows decided = Rows::UNDECIDED;
  return rows_.compare_exchange_strong(decided, wanted) || decided == wanted;
}

std::string Constant::attributes() const {
  constexpr size_t kMostShown = 6;
  if (floats.size() + ids.size() <= kMostShown)
    return fmt::format("{}{}", fmt::join(floats, ", "), fmt::join(ids, ", "));
  uint64_t digest = 0;
  for (const float value : floats) digest = mix(digest + 1 + std::bit_cast<uint32_t>(value));
  for (const int64_t id : ids) digest = mix(digest + 1 + id);
  return fmt::format("digest={:08x}", digest >> 32);
}

bool Constant::equals(const Op& other) const {
  const auto* constant = dynamic_cast<const Constant*>(&other);
  // By bits, since 0 and -0 compare equal but divide differently.
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  return constant != nullptr && ids == constant->ids && std::ranges::equal(floats, constant->floats, {}, bits, bits);
}

}  // namespace lacuna::detail
